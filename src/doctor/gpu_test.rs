//! Runs `nvidia-smi` in a pod.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::{
    api::{
        abilities::{GPU, NVIDIA_CLASS},
        share,
    },
    apply::{create, delete_own},
    cluster::abilities::{Abilities, no_gpu},
    finding::Reason,
    k8s::{Connection, Object, Phase, PodExt, Readiness, Source, Wait, health, kinds, names::random_suffix, pod_log},
    sys::{signal::Stop, variables},
};

/// Returns what `nvidia-smi` printed.
pub(crate) async fn run(cluster: &Connection, stop: &mut Stop) -> Result<String> {
    let abilities = Abilities::read(cluster).await?;
    ensure!(abilities.gpus() > 0, no_gpu(&cluster.name));
    let builtin = abilities.builtin().filter(|_| abilities.is_local()).map(|images| images.runtime);
    let image = variables::TEST_IMAGE.get().or(builtin).map_or_else(|| share::image("gpu-test"), Ok)?;
    let id = kinds::POD.at("default", &format!("k3d-gpu-test-{}", random_suffix(5)));
    let container =
        json!({"name": "test", "image": image, "command": ["nvidia-smi"], "resources": {"limits": {GPU: "1"}}});
    let mut pod = Object::new(
        id.clone(),
        json!({"spec": {"restartPolicy": "Never", "containers": [container], "terminationGracePeriodSeconds": 1}}),
    );
    pod.merge(&json!({"spec": {"runtimeClassName": abilities.has_class(NVIDIA_CLASS).then_some(NVIDIA_CLASS)}}));
    create(cluster, pod).await.map_err(|error| error.finding(Reason::WriteFailed, "create the test pod"))?;

    let watched = id.clone();
    let ended = Wait::new("nvidia-smi", vec![Source::one(&id)], move |view| match view.read::<Pod>(&watched) {
        None => Readiness::Vanished(watched.clone()),
        Some(pod) if pod.has_ended() => Readiness::Met,
        Some(pod) => {
            health::of_pods([pod].into_iter()).unwrap_or(Readiness::Waiting(watched.clone(), "running".into()))
        }
    });
    let outcome = async {
        let view = ended.met(cluster).await?;
        let pod = view.read::<Pod>(&id).context("the test pod is gone")?;
        let log = pod_log(cluster, &id, 200).await.unwrap_or_default();
        if pod.phase() == Phase::Failed {
            bail!("nvidia-smi failed in {}; `k3d-gpu doctor` checks the driver\n{log}", health::of_pod(pod).reason());
        }
        Ok(log)
    };
    let outcome = stop.or_interrupted(outcome, "the test pod is deleted").await;
    delete_own(&cluster.within(Duration::from_secs(10)), &id).await?;
    outcome
}
