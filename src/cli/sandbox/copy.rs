//! `sandbox cp`.

use anyhow::{Result, bail};

use super::attend;
use crate::{
    apply::report::Report,
    cli::{invocation::Invocation, output::Output, values},
    finding::{Finding, Reason},
    process::{progress::Activity, signal::Stop},
    sandbox::copy,
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A local path, or NAME:PATH in a sandbox. Write a local name that has a colon as ./NAME
    source: String,
    /// The same, on the other side. The copy goes into it if it is a folder, and otherwise takes its name
    target: String,
}

enum Direction {
    Inward,
    Outward,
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

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let Self { source, target } = &self;
        let mut stop = Stop::catch()?;
        let (Place { name, path }, direction) = match (in_sandbox(source), in_sandbox(target)) {
            (None, Some(place)) => (place, Direction::Inward),
            (Some(place), None) => (place, Direction::Outward),
            _ => bail!(Finding::new(
                Reason::Usage,
                "exactly one of the two paths must be NAME:PATH, with a name from `k3d-gpu sandbox ls`"
            )),
        };
        let cluster = invocation.connect()?;
        let step = Activity::start(format!("copying {source}"));
        let copying = async {
            let sandbox = attend::find_kept(&cluster, name).await?;
            match direction {
                Direction::Inward => copy::upload(&cluster, &sandbox, source.as_ref(), path).await.map(|()| Vec::new()),
                Direction::Outward => copy::download(&cluster, &sandbox, path, target.as_ref()).await,
            }
        };
        let warnings = tokio::select! {
            skipped = copying => skipped?,
            () = tokio::time::sleep(invocation.timeout_flag.unwrap_or(std::time::Duration::MAX)) => {
                bail!(Finding::new(Reason::Timeout, "the copy ran past --timeout; the target is as it was"))
            }
            _ = stop.received() => bail!(Finding::new(Reason::Interrupted, "interrupted; the target is as it was")),
        };
        step.done();
        Ok(Output::Report(Report { warnings, ..Report::default() }))
    }
}
