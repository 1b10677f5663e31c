//! `sandbox cp`.

use std::{
    cell::Cell,
    io::IsTerminal,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use tokio::task::spawn_blocking;
use tokio_util::{
    io::{StreamReader, SyncIoBridge},
    sync::CancellationToken,
};

use super::run::find_kept;
use crate::{
    apply::Report,
    cli::{
        invocation::{Invocation, Output},
        report::Format,
        values,
    },
    finding::{Finding, Reason, adding},
    image::cache,
    k8s::Connection,
    sandbox::copy::{
        download::{check_targets, download, download_archive},
        transfer::{Cancelled, SharedRecord, cancelling},
        upload::{check_sources, upload},
    },
    sys::{progress::Activity, signal::Stop, stdio},
};

// A list of sources before one target would take no flag between its words.
#[derive(clap::Args)]
#[command(override_usage = "k3d-gpu sandbox cp [OPTIONS] <SOURCE>... <TARGET>")]
pub(crate) struct Flags {
    /// A local path, or NAME:PATH in a sandbox. Write a local name that has a colon as ./NAME. A dash reads a tar file from stdin
    source: String,
    /// A local path or NAME:PATH, on the other side. The copy goes into it if it is a folder, and otherwise takes its name. For several
    /// sources it is a folder, and is made if need be. A dash writes a tar file to stdout
    #[arg(required = true, value_name = "TARGET")]
    further_paths: Vec<String>,
}

/// As in Docker, it stands for a tar file on stdin or stdout.
const STREAM: &str = "-";

/// `NAME:PATH`.
struct Place<'a> {
    name: &'a str,
    path: &'a str,
}

fn in_sandbox(text: &str) -> Option<Place<'_>> {
    let (name, path) = text.split_once(':')?;
    values::sandbox_name(name).ok().map(|_| Place { name, path })
}

/// One source, and where it goes.
enum Transfer<'a> {
    Inward(&'a str, Place<'a>),
    Outward(Place<'a>, &'a str),
}

impl<'a> Transfer<'a> {
    fn of(source: &'a str, target: &'a str) -> Result<Self> {
        match (in_sandbox(source), in_sandbox(target)) {
            (None, Some(place)) => Ok(Self::Inward(source, place)),
            (Some(place), None) => Ok(Self::Outward(place, target)),
            _ => bail!(Finding::new(
                Reason::Usage,
                "exactly one of the two paths must be NAME:PATH, with a name from `k3d-gpu sandbox ls`"
            )),
        }
    }

    /// Returns a note for each entry that was left out.
    async fn make(
        &self,
        cluster: &Connection,
        record: SharedRecord,
        cancel: &CancellationToken,
    ) -> Result<Vec<String>> {
        let (Self::Inward(_, place) | Self::Outward(place, _)) = self;
        let cluster = &cluster.afresh();
        let sandbox = cancel.run_until_cancelled(find_kept(cluster, place.name)).await.ok_or(Cancelled)??;
        match self {
            Self::Inward(STREAM, _) => {
                let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
                let contents = scratch.path().join("item");
                cancel.run_until_cancelled(unpack_stdin(contents.clone())).await.ok_or(Cancelled)??;
                upload(&sandbox, &contents.join("."), place.path, None, cancel).await
            }
            Self::Inward(source, _) => upload(&sandbox, source.as_ref(), place.path, None, cancel).await,
            Self::Outward(_, STREAM) => {
                let sending = download_archive(&sandbox, place.path, stdio::output(std::io::stdout())?);
                cancel.run_until_cancelled(sending).await.context("the tar file was cut short")?.map(|()| Vec::new())
            }
            Self::Outward(_, target) => download(&sandbox, place.path, target.as_ref(), record, cancel).await,
        }
    }
}

async fn unpack_stdin(folder: PathBuf) -> Result<()> {
    let stdin = SyncIoBridge::new(StreamReader::new(Box::pin(stdio::input()?)));
    // tar's own complaint quotes the input's bytes.
    let unpacked = spawn_blocking(move || tar::Archive::new(stdin).unpack(folder)).await?.map_err(|error| error.kind());
    unpacked.map_err(|why| anyhow!("cannot unpack stdin ({why}); give a whole tar file that is not compressed"))
}

fn check_streams(sources: &[String], target: &str, invocation: &Invocation) -> Result<()> {
    let refusal = if sources.len() > 1 && (target == STREAM || sources.iter().any(|source| source == STREAM)) {
        "- stands for one tar file, so give one source; write ./- for a file of that name"
    } else if target == STREAM && (invocation.format == Format::Json || std::io::stdout().is_terminal()) {
        "- writes a tar file to stdout, so redirect that, and leave out -o json"
    } else {
        return Ok(());
    };
    bail!(Finding::new(Reason::Usage, refusal))
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let mut sources = [vec![self.source], self.further_paths].concat();
        let mut target = sources.pop().unwrap_or_default();
        check_streams(&sources, &target, invocation)?;
        if sources.len() > 1 && !target.ends_with([':', '/']) {
            target.push('/');
        }
        let mut stop = Stop::catch()?;
        let transfers: Vec<_> = sources.iter().map(|source| Transfer::of(source, &target)).collect::<Result<_>>()?;
        let cluster = invocation.connect()?;
        if sources != [STREAM] && in_sandbox(&target).is_some() {
            check_sources(&sources)?;
        } else {
            let places = sources.iter().filter_map(|source| in_sandbox(source));
            check_targets(places.map(|place| (place.path, Path::new(&target))))?;
        }
        let record = SharedRecord::default();
        let cancel = CancellationToken::new();
        let done = Cell::new(0);
        let copying = async {
            let mut warnings = Vec::new();
            for (transfer, source) in transfers.iter().zip(&sources) {
                let step = Activity::start(format!("copying {source}"));
                warnings.extend(transfer.make(&cluster, record.clone(), &cancel).await?);
                step.done();
                done.set(done.get() + 1);
            }
            anyhow::Ok(warnings)
        };
        let cut_short = async {
            tokio::select! {
                () = tokio::time::sleep(invocation.timeout_flag.unwrap_or(Duration::MAX)) => {
                    (Reason::Timeout, "the copy ran past --timeout")
                }
                _ = stop.received() => (Reason::Interrupted, "interrupted"),
            }
        };
        let outcome = match cancelling(copying, cut_short, &cancel).await {
            (Err(error), Some((reason, why))) if error.root_cause().is::<Cancelled>() => {
                let state = match done.get() {
                    0 => "the target is as it was".into(),
                    next => format!("nothing of {} was copied", sources[next..].join(", ")),
                };
                Err(Finding::new(reason, format!("{why}; {state}")).into())
            }
            (outcome, _) => outcome,
        };
        match outcome {
            Ok(_) if target == STREAM => Ok(Output::Exit(0)),
            Ok(warnings) => Ok(Output::Report(Report { warnings, ..Report::default() })),
            Err(error) if done.get() == 0 => Err(error),
            Err(error) => {
                Err(adding(error, &format!("\nBefore that, these were copied: {}", sources[..done.get()].join(", "))))
            }
        }
    }
}
