//! `sandbox cp`.

use anyhow::{Result, bail};

use super::{Context, Output, values};
use crate::{
    apply::Report,
    client::{SandboxPod, copy},
    finding::{Finding, Reason},
    progress::Step,
    signal::Stop,
};

#[derive(clap::Args)]
pub struct Flags {
    /// A local path, or NAME:PATH in a sandbox. Write a local name that has a colon as ./NAME
    source: String,
    /// The same, on the other side. The copy goes into it if it is a folder, and otherwise takes its name
    target: String,
}

fn in_sandbox(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(name, _)| values::sandbox_name(name).is_ok())
}

impl Flags {
    pub(super) async fn run(self, context: &Context) -> Result<Output> {
        let (Self { source, target }, mut stop) = (&self, Stop::catch()?);
        let (name, path, inward) = match (in_sandbox(source), in_sandbox(target)) {
            (None, Some((name, path))) => (name, path, true),
            (Some((name, path)), None) => (name, path, false),
            _ => bail!(Finding::new(
                Reason::Usage,
                "exactly one of the two paths must be NAME:PATH, with a name from `k3d-gpu sandbox ls`"
            )),
        };
        let (cluster, step) = (context.connect()?, Step::start(format!("copying {source}")));
        let copying = async {
            let pod = SandboxPod::named(&cluster, name).await?;
            if inward {
                copy::upload(&cluster, &pod, source.as_ref(), path).await.map(|()| Vec::new())
            } else {
                copy::download(&cluster, &pod, path, target.as_ref()).await
            }
        };
        let warnings = tokio::select! {
            skipped = copying => skipped?,
            () = tokio::time::sleep(context.timeout_flag.unwrap_or(std::time::Duration::MAX)) => {
                bail!(Finding::new(Reason::Timeout, "the copy ran past --timeout; the target is as it was"))
            }
            _ = stop.received() => bail!(Finding::new(Reason::Interrupted, "interrupted; the target is as it was")),
        };
        step.done();
        Ok(Output::Report(Report { warnings, ..Report::default() }))
    }
}
