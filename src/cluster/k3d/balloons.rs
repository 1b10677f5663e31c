//! The HelmChart of NRI's balloons policy, and whether it has become a running policy. k3s installs a HelmChart in a
//! job, whose failure shows nowhere else.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::{
    api::share,
    finding::{Check, Finding, State},
    id::Id,
    k8s::{
        Connection, ContainerStatusExt, Detail, Meta, Object, PodExt, Readiness, Source, Typed, View, Wait, Workload,
        health, kinds, pod_log, yaml,
    },
    sys::{cpus::CpuSet, invocation, variables},
};

const CHART_LABEL: &str = "helmcharts.helm.cattle.io/chart";
/// The job often fails once or twice while the cluster's DNS is starting.
const TRIES_OF_JOB: i32 = 3;
const EFFECT: &str = "the balloons policy does not run, so sandboxes are not kept on the efficiency cores";
/// kube-system's balloon and that of all other pods each need a CPU.
const CPUS_OF_OTHERS: usize = 2;

/// `cpus` is how many the node has.
pub(super) fn objects(efficient: &CpuSet, cpus: usize) -> Result<Vec<Object>> {
    let mut objects = share::BALLOONS.objects()?;
    for chart in objects.iter_mut().filter(|object| object.id.kind.name == "HelmChart") {
        let mut values =
            yaml::documents(chart.text("/spec/valuesContent"), "the balloons values")?.pop().unwrap_or_default();
        // The chart does not quote the value, and a lone CPU would become a number.
        json_patch::merge(&mut values, &json!({"extraEnv": {"OVERRIDE_SYS_ATOM_CPUS": format!("\"{efficient}\"")}}));
        // A balloon is only as large as its pods' requests, and a sandbox requests a tenth of a CPU.
        let size = efficient.0.len().min(cpus.saturating_sub(CPUS_OF_OTHERS)).max(1);
        let balloons = values.pointer_mut("/config/balloonTypes").and_then(Value::as_array_mut);
        for balloon in balloons.into_iter().flatten().filter(|balloon| balloon["name"] == "efficient") {
            balloon["minCPUs"] = size.into();
        }
        chart.merge(&json!({"spec": {"valuesContent": yaml::to_string(&values)?}}));
    }
    Ok(objects)
}

/// Our chart, if the cluster has it.
pub(super) async fn chart(cluster: &Connection) -> Result<Option<Object>> {
    let objects = share::BALLOONS.objects()?;
    let Some(chart) = objects.iter().find(|object| object.id.kind.name == "HelmChart") else { return Ok(None) };
    Ok(cluster.get(&chart.id, Detail::Whole).await?.filter(|live| !live.meta.terminating()))
}

pub(crate) fn is_resource_policy(set: &Object) -> bool {
    set.id.name.starts_with("nri-resource-policy-")
}

pub(super) fn is_from(chart: &Id, set: &Object) -> bool {
    is_resource_policy(set) && set.meta.annotation("meta.helm.sh/release-name") == Some(&chart.name)
}

fn pods_beside(chart: &Id) -> Source {
    Source::within(&kinds::POD, chart.namespace.as_deref().unwrap_or_default())
}

fn state(chart: &Id, view: &View) -> Readiness {
    if let Some(set) = view.all(kinds::DAEMON_SET).find(|set| is_from(chart, set)) {
        let Workload { wanted, ready, .. } = Workload::of_live(set);
        if wanted > 0 && ready >= wanted {
            return Readiness::Met;
        }
        let pods = view.every::<Pod>().filter(|pod| pod.metadata.controller() == Some(set.meta.uid()));
        return health::of_pods(pods).unwrap_or(Readiness::Waiting(set.id.clone(), "it has no ready pod".into()));
    }
    let Some(job) = view.every::<Pod>().find(|pod| pod.metadata.label(CHART_LABEL) == Some(&chart.name)) else {
        return Readiness::Waiting(chart.clone(), "no job is installing it".into());
    };
    let will_try_again = job.container_statuses().first().is_some_and(|status| {
        let has_run = status.restart_count > 0 || status.terminated().is_some();
        has_run && status.restart_count < TRIES_OF_JOB
    });
    match health::of_pod(job) {
        Readiness::Stuck(why) if will_try_again => Readiness::Waiting(job.id(), why.evidence),
        Readiness::Met => Readiness::Waiting(job.id(), "installing".into()),
        state => state,
    }
}

/// Removes our chart if it never installed.
fn command_to_go_without(cluster: &Connection) -> String {
    let line = invocation::as_now("up", cluster.name.strip_prefix("k3d-").unwrap_or(&cluster.name));
    // sudo drops a variable that stands before it.
    match line.strip_prefix("sudo ") {
        Some(rest) => format!("sudo {}=external {rest}", variables::BALLOONS),
        None => format!("{}=external {line}", variables::BALLOONS),
    }
}

pub(super) async fn await_running(cluster: &Connection, chart: &Id) -> Result<()> {
    let id = chart.clone();
    let sources = vec![Source::all(&kinds::DAEMON_SET), pods_beside(chart)];
    let running = Wait::new("the balloons policy", sources, move |view| state(&id, view));
    let Err(error) = running.met(cluster).await else { return Ok(()) };
    let finding = Finding::from(error);
    let mut evidence = format!("{EFFECT}: {}", finding.evidence);
    if let Some(pod) = finding.object.as_ref().filter(|id| id.kind == kinds::POD)
        && let Ok(log) = pod_log(&cluster.within(Duration::from_secs(10)), pod, 10).await
    {
        evidence += &format!("\nIts last lines:\n{}", log.trim_end());
    }
    evidence += &format!(
        "\nThe cluster runs. The chart comes from the internet; to go without it, run `{}` and give `sandbox up` --cores any",
        command_to_go_without(cluster)
    );
    Err(Finding { evidence, ..finding }.into())
}

/// A row for a chart that has made no policy. A policy that exists has a row of its own.
pub(crate) async fn check(cluster: &Connection, sets: &[Object]) -> Result<Option<Check>> {
    let Some(chart) = chart(cluster).await? else { return Ok(None) };
    if sets.iter().any(|set| is_from(&chart.id, set)) {
        return Ok(None);
    }
    let why = state(&chart.id, &cluster.view(&[pods_beside(&chart.id)]).await?).reason();
    let check = Check::new(State::Fail, chart.id.to_string(), format!("{EFFECT}: {why}"));
    Ok(Some(Check { object: Some(chart.id), ..check }.fix(command_to_go_without(cluster))))
}
