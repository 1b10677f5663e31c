//! `sandbox cp`.

use std::cell::Cell;

use anyhow::{Result, bail, ensure};

use super::attend;
use crate::{
    apply::report::Report,
    cli::{invocation::Invocation, output::Output, values},
    finding::{Finding, Reason, adding},
    k8s::connection::Connection,
    process::{progress::Activity, signal::Stop},
    sandbox::copy,
};

// A list of sources before one target would take no flag between its words.
#[derive(clap::Args)]
#[command(override_usage = "k3d-gpu sandbox cp [OPTIONS] <SOURCE>... <TARGET>")]
pub(crate) struct Flags {
    /// A local path, or NAME:PATH in a sandbox. Write a local name that has a colon as ./NAME
    source: String,
    /// The same, on the other side. The copy goes into it if it is a folder, and otherwise takes its name. For several
    /// sources it is a folder, and is made if need be
    #[arg(required = true, value_name = "TARGET")]
    further_paths: Vec<String>,
}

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

    fn sources_name(&self) -> &'a str {
        match self {
            Self::Inward(path, _) | Self::Outward(Place { path, .. }, _) => copy::last_part(path),
        }
    }

    /// Returns a note for each entry that was left out.
    async fn make(&self, cluster: &Connection) -> Result<Vec<String>> {
        let (Self::Inward(_, place) | Self::Outward(place, _)) = self;
        let cluster = &cluster.within(cluster.timeout());
        let sandbox = attend::find_kept(cluster, place.name).await?;
        match self {
            Self::Inward(source, _) => {
                copy::upload(cluster, &sandbox, source.as_ref(), place.path).await.map(|()| Vec::new())
            }
            Self::Outward(_, target) => copy::download(cluster, &sandbox, place.path, target.as_ref()).await,
        }
    }
}

/// What can be known before anything is copied.
fn check(transfers: &[Transfer]) -> Result<()> {
    for (index, transfer) in transfers.iter().enumerate() {
        let name = transfer.sources_name();
        let is_repeated = name != "." && transfers[..index].iter().any(|other| other.sources_name() == name);
        ensure!(!is_repeated, "two sources are named {name}, and one would replace the other; copy them apart");
        if let Transfer::Inward(source, _) = transfer {
            copy::source_of(source.as_ref())?;
        }
    }
    Ok(())
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let mut sources = [vec![self.source], self.further_paths].concat();
        let mut target = sources.pop().unwrap_or_default();
        if sources.len() > 1 && !target.ends_with([':', '/']) {
            target.push('/');
        }
        let mut stop = Stop::catch()?;
        let transfers: Vec<_> = sources.iter().map(|source| Transfer::of(source, &target)).collect::<Result<_>>()?;
        let cluster = invocation.connect()?;
        check(&transfers)?;
        let done = Cell::new(0);
        let copying = async {
            let mut warnings = Vec::new();
            for (transfer, source) in transfers.iter().zip(&sources) {
                let step = Activity::start(format!("copying {source}"));
                warnings.extend(transfer.make(&cluster).await?);
                step.done();
                done.set(done.get() + 1);
            }
            anyhow::Ok(warnings)
        };
        let outcome = tokio::select! {
            outcome = copying => outcome,
            () = tokio::time::sleep(invocation.timeout_flag.unwrap_or(std::time::Duration::MAX)) => {
                Err(Finding::new(Reason::Timeout, "the copy ran past --timeout; the target is as it was").into())
            }
            _ = stop.received() => Err(Finding::new(Reason::Interrupted, "interrupted; the target is as it was").into()),
        };
        match outcome {
            Ok(warnings) => Ok(Output::Report(Report { warnings, ..Report::default() })),
            Err(error) if done.get() == 0 => Err(error),
            Err(error) => {
                Err(adding(error, &format!("\nBefore that, these were copied: {}", sources[..done.get()].join(", "))))
            }
        }
    }
}
