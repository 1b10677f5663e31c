//! The commands that print a table: `sandbox ls`, `pools` and `traffic`.

use anyhow::Result;

use crate::{
    apply::Report,
    cli::invocation::{Invocation, Output},
    daemons::gateway::record::{LOOKUP, TrafficRecord},
    image::builtin,
    pool::{
        description,
        description::{Description, ListedPool},
    },
    sandbox::{
        list,
        list::{ListedSandbox, list_with_losses},
    },
};

const SHOWN_PACKAGES: usize = 4;

pub(super) async fn sandboxes(invocation: &Invocation) -> Result<Output> {
    let listing = list_with_losses(&invocation.connect()?).await?;
    let sandboxes = listing.sandboxes;
    let row = |it: &ListedSandbox| {
        let or = |value: &Option<String>, absent: &str| value.clone().unwrap_or(absent.into());
        [
            it.name.clone(),
            it.pool.clone(),
            it.state.clone(),
            or(&it.owner, "unmarked"),
            or(&it.made_by, "unknown"),
            or(&it.created, ""),
            or(&it.expires, "never"),
        ]
    };
    let heading = ["NAME", "POOL", "STATE", "OWNER", "MADE BY", "CREATED", "EXPIRES"];
    let report = Report { warnings: listing.losses, ..Report::default() }.with("sandboxes", &sandboxes);
    Ok(Output::table(report, heading, sandboxes.iter().map(row)))
}

pub(super) async fn pools(invocation: &Invocation) -> Result<Output> {
    let pools = description::list(&invocation.connect()?).await?;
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
    Ok(Output::table(
        Report::default().with("pools", &pools),
        ["NAME", "READY", "IN USE", "IMAGE", "LIMITS", "NETWORK"],
        pools.iter().map(row),
    ))
}

fn image(Description { image, base_image, packages, setup, .. }: &Description) -> String {
    let base = if builtin::is_runtime(image) { "built-in" } else { base_image.as_ref().unwrap_or(image) };
    let mut added = match packages.len() {
        ..=SHOWN_PACKAGES => packages.clone(),
        count => vec![format!("{count} packages")],
    };
    added.extend((!setup.is_empty()).then(|| "setup".into()));
    if added.is_empty() { base.into() } else { format!("{base} with {}", added.join(", ")) }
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

pub(super) async fn traffic(pool: Option<&str>, invocation: &Invocation) -> Result<Output> {
    let cluster = invocation.connect()?;
    let mut report = Report::default();
    let mut records = list::traffic(&cluster).await?.unwrap_or_else(|| {
        report.warn(format!("no gateway runs on {}, so nothing is recorded", cluster.name));
        Vec::new()
    });
    records.retain(|record| pool.is_none_or(|name| record.pool == name));
    let row = |it: &TrafficRecord| {
        let verdict = if it.allowed { "allowed" } else { "refused" };
        let port = if it.port == LOOKUP { "DNS".into() } else { it.port.to_string() };
        [it.time.clone(), it.sandbox.clone(), it.pool.clone(), verdict.into(), port, it.host.clone()]
    };
    Ok(Output::table(
        report.with("traffic", &records),
        ["TIME", "SANDBOX", "POOL", "VERDICT", "PORT", "HOST"],
        records.iter().map(row),
    ))
}
