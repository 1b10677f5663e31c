//! `sandbox ls`.

use anyhow::Result;

use super::{Context, Output};
use crate::{apply::Report, client, report::table};

pub(super) async fn run(context: &Context) -> Result<Output> {
    let listing = client::list_with_losses(&context.connect()?).await?;
    let sandboxes = listing.sandboxes;
    let row = |it: &client::Listed| {
        let or = |value: &Option<String>, absent: &str| value.clone().unwrap_or(absent.into());
        [
            it.name.clone(),
            it.pool.clone(),
            it.state.clone(),
            or(&it.owner, "unmarked"),
            or(&it.created, ""),
            or(&it.expires, "never"),
        ]
    };
    let heading = ["NAME", "POOL", "STATE", "OWNER", "CREATED", "EXPIRES"].map(String::from);
    let text = table("", &Vec::from_iter([heading].into_iter().chain(sandboxes.iter().map(row))));
    Ok(Output::Both(Report { warnings: listing.losses, ..Report::default() }.with("sandboxes", &sandboxes), text))
}
