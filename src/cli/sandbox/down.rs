//! `sandbox down`.

use anyhow::Result;

use super::setup::{ManifestFlag, mode};
use crate::{
    apply::report::Outcome,
    cli::{invocation::Invocation, output::Output},
    process::signal::Stop,
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit 1 if anything is kept
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    manifest: ManifestFlag,
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let install = self.manifest.install(|| invocation.connect_and_say())?;
        let mut report = install.down(mode(self.dry_run), &mut Stop::catch()?).await;
        if self.strict && report.succeeded() && !report.kept.is_empty() {
            report.summary = Some(format!("--strict, and {} kept", report.kept.len()));
            report.outcome = Outcome::Failed;
        }
        Ok(Output::Report(report))
    }
}
