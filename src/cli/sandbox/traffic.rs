//! `sandbox traffic`.

use anyhow::Result;

use crate::{
    apply::report::Report,
    cli::{invocation::Invocation, output::Output},
    gateway::record::Passage,
    report::page::table_for_stdout,
    sandbox::traffic,
};

pub(super) async fn run(pool: Option<&str>, invocation: &Invocation) -> Result<Output> {
    let cluster = invocation.connect()?;
    let mut report = Report::default();
    let mut passages = traffic::read(&cluster).await?.unwrap_or_else(|| {
        report.warn(format!("no gateway runs on {}, so nothing is recorded", cluster.name));
        Vec::new()
    });
    passages.retain(|passage| pool.is_none_or(|name| passage.pool == name));
    let row = |it: &Passage| {
        let verdict = if it.allowed { "allowed" } else { "refused" };
        [it.time.clone(), it.sandbox.clone(), it.pool.clone(), verdict.into(), it.port.to_string(), it.host.clone()]
    };
    let mut rows = vec![["TIME", "SANDBOX", "POOL", "VERDICT", "PORT", "HOST"].map(String::from)];
    rows.extend(passages.iter().map(row));
    Ok(Output::Both(report.with("traffic", &passages), table_for_stdout(&rows)))
}
