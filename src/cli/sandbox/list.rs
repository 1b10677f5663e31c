//! `sandbox ls`.

use anyhow::Result;

use crate::{
    apply::report::Report,
    cli::{invocation::Invocation, output::Output},
    report::page::table_for_stdout,
    sandbox::list::{Row, list_with_losses},
};

pub(super) async fn run(invocation: &Invocation) -> Result<Output> {
    let listing = list_with_losses(&invocation.connect()?).await?;
    let sandboxes = listing.sandboxes;
    let row = |Row { listed: it, made_by }: &Row| {
        let or = |value: &Option<String>, absent: &str| value.clone().unwrap_or(absent.into());
        [
            it.name.clone(),
            it.pool.clone(),
            it.state.clone(),
            or(&it.owner, "unmarked"),
            or(made_by, "unknown"),
            or(&it.created, ""),
            or(&it.expires, "never"),
        ]
    };
    let heading = ["NAME", "POOL", "STATE", "OWNER", "MADE BY", "CREATED", "EXPIRES"].map(String::from);
    let text = table_for_stdout(&Vec::from_iter([heading].into_iter().chain(sandboxes.iter().map(row))));
    Ok(Output::Both(Report { warnings: listing.losses, ..Report::default() }.with("sandboxes", &sandboxes), text))
}
