//! `sandbox down`.

use anyhow::Result;

use super::up::{ManifestFlag, mode};
use crate::{
    apply::Outcome,
    cli::{
        invocation::{Invocation, Output},
        values,
    },
    sys::signal::Stop,
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Remove this pool alone, with the claims on it
    #[arg(long, value_name = "NAME", value_parser = values::pool_name)]
    pool: Option<String>,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove runs in progress, and other users' pools and kept sandboxes
    #[arg(long)]
    force: bool,
    /// Exit 1 if anything is kept
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    manifest: ManifestFlag,
}

impl Flags {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let install = self.manifest.install(None, || invocation.connect_and_say())?;
        let mut report = install.down(self.pool.as_deref(), self.force, mode(self.dry_run), &mut Stop::catch()?).await;
        if self.strict && report.succeeded() && !report.kept.is_empty() {
            report.summary = Some(format!("--strict, and {} kept", report.kept.len()));
            report.outcome = Outcome::Failed;
        }
        Ok(Output::Report(report))
    }
}
