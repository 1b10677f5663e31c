//! `stop` and `down` for a k3d cluster.

use anyhow::Result;

use super::{
    files,
    leftovers::{self, Creation},
    listed::{Listed, find},
    program::{self, delete, k3d},
};
use crate::{
    apply::report::Report,
    cluster::target::Target,
    finding::{Finding, Reason},
    host::programs,
    process::{child::Limit, progress::Activity},
};

/// Returns whether it ran.
pub(crate) fn stop(cluster: &Listed) -> Result<bool> {
    let name = &cluster.name;
    if cluster.any_node_runs {
        let step = Activity::start(format!("stopping cluster {name}"));
        program::run(&mut k3d(&["cluster", "stop", name])?, Limit::Work, &format!("stop cluster {name}"))?;
        step.done();
    }
    Ok(cluster.any_node_runs)
}

pub(crate) fn down(cluster: &Listed) -> Result<Report> {
    let name = &cluster.name;
    if !cluster.is_ours()? {
        // Whatever an unfinished `up` had left is that cluster's now.
        Creation::finish(name)?;
        cluster.forget_predecessor()?;
        let why = format!(
            "k3d cluster {name} has no mark of k3d-gpu's; if you mean to lose it, run `k3d cluster delete {name}`"
        );
        return Ok(Report {
            kept: vec![Finding::new(Reason::Unmarked, why)],
            ..Report::saying(format!("cluster {name} is kept"))
        });
    }
    let step = Activity::start(format!("removing cluster {name}"));
    delete(name, Limit::Work)?;
    if let Some(creation) = Creation::unfinished(name)? {
        creation.sweep(name, Limit::Question)?;
    }
    files::forget(name)?;
    step.done();
    Ok(Report::saying(format!("cluster {name} is removed")))
}

pub(crate) async fn down_locked(target: &Target, cluster: &Listed) -> Result<Report> {
    let _lock = files::lock(target).await?;
    down(cluster)
}

/// `down` where neither driver has a cluster of the name.
pub(crate) async fn down_unlisted(target: &Target) -> Result<Report> {
    let name = &target.cluster;
    let mut report = Report::saying(format!("there is no cluster named {name}; nothing to do"));
    if Creation::unfinished(name)?.is_some() {
        let _lock = files::lock(target).await?;
        // The run that held the lock may have finished the cluster meanwhile.
        match (find(name)?, Creation::unfinished(name)?) {
            (Some(cluster), _) => return down(&cluster),
            (None, Some(creation)) => creation.sweep(name, Limit::Question)?,
            (None, None) => {}
        }
        report.summary = Some(format!("what an unfinished `up` had made of cluster {name} is removed"));
    }
    if programs::find("k3d").is_some() {
        // With no Docker to ask, there is nothing to tell of.
        report.kept = leftovers::unclaimed(name).unwrap_or_default();
    }
    files::forget(name)?;
    Ok(report)
}
