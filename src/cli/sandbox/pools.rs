//! `sandbox pools`.

use anyhow::Result;

use crate::{
    apply::report::Report,
    cli::{invocation::Invocation, output::Output},
    image::builtin,
    profile::{
        description::Description,
        listing::{self, ListedPool},
    },
    report::page::table_for_stdout,
};

const SHOWN_PACKAGES: usize = 4;

pub(super) async fn run(invocation: &Invocation) -> Result<Output> {
    let pools = listing::list(&invocation.connect()?).await?;
    let row = |pool: &ListedPool| {
        [
            pool.name.clone(),
            format!("{} of {}", pool.ready, pool.replicas),
            pool.in_use.to_string(),
            image(&pool.description),
            limits(&pool.description),
            pool.description.network.clone(),
        ]
    };
    let mut rows = vec![["NAME", "READY", "IN USE", "IMAGE", "LIMITS", "NETWORK"].map(String::from)];
    rows.extend(pools.iter().map(row));
    Ok(Output::Both(Report::default().with("pools", &pools), table_for_stdout(&rows)))
}

fn image(Description { image, packages, .. }: &Description) -> String {
    if !builtin::is_runtime(image) {
        return image.clone();
    }
    match packages.len() {
        0 => "built-in".into(),
        1..=SHOWN_PACKAGES => format!("built-in with {}", packages.join(", ")),
        count => format!("built-in with {count} packages"),
    }
}

fn limits(pool: &Description) -> String {
    let mut parts = Vec::new();
    for (name, amount) in [("cpu", &pool.cpu), ("memory", &pool.memory), ("disk", &pool.disk)] {
        parts.extend(amount.iter().map(|amount| format!("{name} {amount}")));
    }
    if pool.gpu {
        parts.push("gpu".into());
    }
    parts.join(", ")
}
