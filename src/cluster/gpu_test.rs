//! Runs `nvidia-smi` in a pod.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{Abilities, GPU, k3d::addons::pod_log, local::NVIDIA_CLASS, share};
use crate::{
    apply::{
        Connection, Source, Write, discard, health, perform,
        wait::{State, Wait},
    },
    finding::{Finding, Reason},
    host::variable,
    object::{Object, kinds, random_suffix},
    signal::Stop,
};

pub fn no_gpu(cluster: &str) -> Finding {
    Finding::new(Reason::NoGpu, format!("no node of {cluster} offers {GPU}; `k3d-gpu doctor` says why"))
}

/// Returns what `nvidia-smi` printed.
pub async fn run(cluster: &Connection, stop: &mut Stop) -> Result<String> {
    let abilities = Abilities::read(cluster).await?;
    ensure!(abilities.gpus() > 0, no_gpu(&cluster.name));
    let builtin = abilities.builtin().filter(|_| abilities.is_local()).map(|images| images.runtime);
    let image = variable("K3D_GPU_TEST_IMAGE").or(builtin).map_or_else(|| share::image("gpu-test"), Ok)?;
    let id = kinds::POD.at("default", &format!("k3d-gpu-test-{}", random_suffix(5)));
    let container =
        json!({"name": "test", "image": image, "command": ["nvidia-smi"], "resources": {"limits": {GPU: "1"}}});
    let mut pod = Object::new(
        id.clone(),
        json!({"spec": {"restartPolicy": "Never", "containers": [container], "terminationGracePeriodSeconds": 1}}),
    );
    pod.merge(&json!({"spec": {"runtimeClassName": abilities.has_class(NVIDIA_CLASS).then_some(NVIDIA_CLASS)}}));
    let created = perform(cluster, &Write::create(pod)).await;
    created.map_err(|rejection| rejection.finding(Reason::WriteFailed, "create the test pod"))?;

    let watched = id.clone();
    let ended = Wait::new("nvidia-smi", vec![Source::one(&id)], move |view| match view.get(&watched) {
        None => State::Vanished(watched.clone()),
        Some(pod) if ["Succeeded", "Failed"].contains(&pod.text("/status/phase")) => State::Met,
        Some(pod) => health::worst([pod].into_iter()).unwrap_or(State::Waiting(watched.clone(), "running".into())),
    });
    let outcome = async {
        let view = ended.met(cluster).await?;
        let (pod, log) =
            (view.get(&id).context("the test pod is gone")?, pod_log(cluster, &id, 200).await.unwrap_or_default());
        if pod.text("/status/phase") == "Failed" {
            bail!(
                "nvidia-smi failed in {}; `k3d-gpu doctor` checks the driver\n{log}",
                health::pod(pod).health("").unwrap_or_else(|why| why)
            );
        }
        Ok(log)
    };
    let outcome = tokio::select! {
        outcome = outcome => outcome,
        _ = stop.received() => Err(Finding::new(Reason::Interrupted, "interrupted; the test pod is deleted").into()),
    };
    discard(&cluster.within(Duration::from_secs(10)), &id).await?;
    outcome
}
