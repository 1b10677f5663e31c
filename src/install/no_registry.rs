//! The ways out of a `sandbox up` whose images cannot be pulled.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use super::{options::Options, setup::Install};
use crate::{
    api::SYSTEM_NAMESPACE,
    apply::report::Report,
    cluster::abilities::Abilities,
    host::invocation::on_cluster,
    k8s::{kinds, pod::PodFacts},
};

/// Each way is a command and its effect. There are none unless one of the report's problems is a failed pull.
pub(super) async fn ways_out(install: &Install, options: &Options, report: &Report) -> Result<Vec<(String, String)>> {
    let cluster = install.cluster.within(Duration::from_secs(5));
    let blocked = report.problems.iter().filter_map(|problem| problem.object.as_ref()).find(|id| id.kind == kinds::POD);
    let Some(pod) = blocked else { return Ok(Vec::new()) };
    if !cluster.get_as::<Pod>(pod).await?.is_some_and(|pod| pod.cannot_pull()) {
        return Ok(Vec::new());
    }
    let abilities = Abilities::read(&cluster).await?;
    let mut ways = Vec::new();
    let name = cluster.name.strip_prefix("k3d-").filter(|_| abilities.is_our_k3d());
    if let Some(name) = name
        && cfg!(target_os = "linux")
        && options.pool.image.is_none()
    {
        let up = if options.adopt { "sandbox up --adopt" } else { "sandbox up --controller builtin" };
        let line =
            format!("k3d-gpu {} && k3d-gpu {}", on_cluster("image import --builtin", name), on_cluster(up, name));
        ways.push((line, "use the built-in images, which need no registry".into()));
    }
    let flags = match (options.adopt, &install.profile.file) {
        (true, None) => "--adopt --image REF",
        (false, None) => "--controller-image REF --image REF",
        (false, Some(_)) if pod.is_in(SYSTEM_NAMESPACE) => "--controller-image REF",
        // The file names the pool's image.
        (_, Some(_)) => return Ok(ways),
    };
    ways.push((format!("k3d-gpu sandbox up {flags}"), "use images from a registry that the nodes can reach".into()));
    Ok(ways)
}
