//! What a k3d cluster needs for GPUs and efficiency cores. Another installer's is used, never replaced.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use super::{balloons, balloons::is_resource_policy};
use crate::{
    api::{
        abilities::{GPU, gpus_of},
        share,
    },
    apply::{Mode, Plan, Report, Write, converge},
    cluster::{abilities, abilities::Abilities, driver::Hardware},
    finding::{Reason, adding},
    k8s::{
        Connection, ContainerExt, Detail, NodeExt, Object, Readiness, Source, Typed, Wait, Workload, health,
        image_reference::Image, items, kinds, pod_log, pods_of,
    },
    ownership::judge,
    sys::{cpus::CpuSet, signal::Stop, variables},
};

const UNFINISHED: &str = "the cluster runs, and `k3d-gpu up` finishes it";
/// The settings stand in the pod's own annotation, so they need no other object, and a change restarts the plugin.
const SETTINGS: &str = "k3d-gpu.io/plugin-settings";
const VOLUME: &str = "k3d-gpu-settings";
const FOLDER: &str = "/etc/k3d-gpu";

pub(crate) fn is_device_plugin(set: &Object) -> bool {
    let runs_it =
        Workload::of_live(set).pod.containers.iter().any(|it| Image::parse(it.image()).name == "k8s-device-plugin");
    // NVIDIA's chart runs the same image for feature discovery and for MPS.
    let other_job = ["discovery", "mps-control"].iter().any(|job| set.id.name.contains(job));
    (runs_it || set.id.name.contains("nvidia-device-plugin")) && !other_job
}

/// `asked` overrides what the nodes record, which overrides `detected`.
pub(crate) async fn install(
    cluster: &Connection,
    nvidia: bool,
    asked: Hardware,
    detected: Option<CpuSet>,
    stop: &mut Stop,
) -> Result<Report> {
    stop.or_interrupted(nodes_ready().met(cluster), UNFINISHED).await?;
    let known = Abilities::read(cluster).await?;
    let efficient = asked.efficient.or(known.efficient_cpus(None)).or(detected);
    // With none known, a label that the shell k3d-gpu gave stays.
    if efficient.is_some() {
        known.mark_nodes(cluster, &abilities::cpu_marks(efficient.as_ref())).await?;
    }
    let gpu_share = asked.gpu_share.or(known.gpu_share()).unwrap_or(1);
    let mut plugin = if nvidia { share::DEVICE_PLUGIN.objects()? } else { Vec::new() };
    plugin.iter_mut().for_each(|object| configure_time_slicing(object, gpu_share));
    if asked.gpu_share.is_some() {
        record_share(cluster, &known, gpu_share).await?;
    }
    let count = known.typed_nodes().iter().filter_map(|node| node.allocatable("cpu")?.parse().ok()).min();
    let policy = match efficient {
        Some(cpus) if !variables::balloons_are_external() => balloons::objects(&cpus, count.unwrap_or(usize::MAX))?,
        _ => Vec::new(),
    };
    let mut report =
        converge(cluster, Mode::Execute, stop, async || plan(cluster, &plugin, &policy, gpu_share).await).await;
    explain_missing_gpu(cluster, &mut report).await;
    if report.succeeded()
        && !policy.is_empty()
        && let Some(chart) = balloons::chart(cluster).await?
        && let Err(error) = stop.or_interrupted(balloons::await_running(cluster, &chart.id), UNFINISHED).await
    {
        report.fail(error);
    }
    Ok(report)
}

/// Refuses beside another's device plugin, which is not ours to configure.
async fn record_share(cluster: &Connection, known: &Abilities, gpu_share: u16) -> Result<()> {
    let sets = cluster.list_whole(&Source::all(&kinds::DAEMON_SET)).await?;
    let mut plugins = sets.iter().filter(|set| is_device_plugin(set));
    if gpu_share > 1
        && let Some(theirs) = plugins.find_map(|set| judge(set).finding(&set.id, Reason::ForeignObject))
    {
        return Err(adding(theirs, "; turn on time slicing in its own settings, and leave --gpu-share out"));
    }
    known.mark_nodes(cluster, &abilities::share_marks(gpu_share)).await?;
    Ok(())
}

fn nodes_ready() -> Wait {
    Wait::new("the nodes", vec![Source::all(&kinds::NODE)], |view| {
        if view.all(kinds::NODE).next().is_none() {
            return Readiness::Waiting(kinds::NODE.named("of the cluster"), "not registered".into());
        }
        match view.every::<Node>().find(|node| node.why_not_ready().is_some()) {
            Some(node) => Readiness::Waiting(node.id(), "not ready".into()),
            None => Readiness::Met,
        }
    })
}

/// `plugin` and `policy` are the objects of the two add-ons, and empty where one is not wanted.
async fn plan(cluster: &Connection, plugin: &[Object], policy: &[Object], gpu_share: u16) -> Result<Plan> {
    let mut plan = Plan::default();
    let sets = cluster.list_whole(&Source::all(&kinds::DAEMON_SET)).await?;
    let plugins: Vec<_> = sets.iter().filter(|set| is_device_plugin(set)).collect();
    let is_from_our_chart = |set: &Object| policy.iter().any(|chart| balloons::is_from(&chart.id, set));
    let policies: Vec<_> = sets.iter().filter(|set| is_resource_policy(set) && !is_from_our_chart(set)).collect();
    plan_addon(cluster, &mut plan, plugin, &plugins).await?;
    plan_addon(cluster, &mut plan, policy, &policies).await?;
    if variables::balloons_are_external()
        && let Some(chart) = balloons::chart(cluster).await?
        && !sets.iter().any(|set| balloons::is_from(&chart.id, set))
    {
        plan.write(judge(&chart).title().cloned().map(Write::Delete));
    }
    if !plugin.is_empty() {
        let theirs = plugins.into_iter().find(|set| judge(set).title().is_none());
        let ours = plugin.iter().find(|object| object.id.kind == kinds::DAEMON_SET);
        let gpu_share = if theirs.is_some() { 1 } else { gpu_share };
        plan.wait(theirs.or(ours).map(|plugin| gpu_on_offer(plugin, gpu_share.into())));
    }
    Ok(plan)
}

/// A problem with a pod can only be the device plugin's.
async fn explain_missing_gpu(cluster: &Connection, report: &mut Report) {
    const HINT: &str =
        "Check the NVIDIA Container Toolkit on this machine (`k3d-gpu doctor`) and in the node image (K3D_GPU_IMAGE)";
    let cluster = cluster.within(Duration::from_secs(10));
    for problem in &mut report.problems {
        let Some(pod) = problem.object.as_ref().filter(|id| id.kind == kinds::POD) else { continue };
        let log = pod_log(&cluster, pod, 10).await.unwrap_or_default();
        problem.evidence =
            format!("no node offers {GPU}: {}\n{HINT}. The plugin's last lines:\n{}", problem.evidence, log.trim_end());
    }
}

/// One of a kind must run: another's if there is one, else ours.
async fn plan_addon(cluster: &Connection, plan: &mut Plan, wanted: &[Object], running: &[&Object]) -> Result<()> {
    let theirs: Vec<_> = running.iter().filter_map(|set| judge(set).finding(&set.id, Reason::ForeignObject)).collect();
    for object in wanted {
        let live = cluster.get(&object.id, Detail::Whole).await?.map(|live| (judge(&live), live));
        if theirs.is_empty() {
            match Write::towards(object.clone(), live.as_ref().map(|(verdict, live)| (live, verdict))) {
                Ok(write) => plan.write(write),
                Err(finding) => plan.kept.push(*finding),
            }
        } else {
            plan.write(live.and_then(|(verdict, _)| verdict.title().cloned()).map(Write::Delete));
        }
    }
    if !wanted.is_empty() {
        plan.kept.extend(theirs);
    }
    Ok(())
}

fn gpu_on_offer(plugin: &Object, shares: u32) -> Wait {
    let id = plugin.id.clone();
    Wait::new(format!("a node to offer {GPU}"), vec![Source::all(&kinds::NODE), pods_of(plugin)], move |view| {
        if view.every::<Node>().map(gpus_of).any(|count| count > 0 && count.is_multiple_of(shares)) {
            return Readiness::Met;
        }
        health::of_pods(view.every()).unwrap_or_else(|| match view.all(kinds::POD).next() {
            Some(pod) => Readiness::Waiting(pod.id.clone(), "it runs, but has found no GPU".into()),
            None => {
                Readiness::Waiting(id.clone(), "it has no pod; check its node selector and RuntimeClass nvidia".into())
            }
        })
    })
}

/// Has NVIDIA's device plugin offer each GPU several times. Leaves any object but the plugin's DaemonSet alone. That
/// may be a user's own, so it is edited as JSON.
fn configure_time_slicing(object: &mut Object, share: u16) {
    if share < 2 || object.id.kind != kinds::DAEMON_SET {
        return;
    }
    let settings =
        json!({"version": "v1", "sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": share}]}}});
    object.merge(&json!({"spec": {"template": {"metadata": {"annotations": {SETTINGS: settings.to_string()}}}}}));
    let mut append = |pointer: &str, list: &str, item: Value| {
        if let Some(part) = object.body.pointer_mut(pointer) {
            let all = [items(&part[list]), &[item]].concat();
            json_patch::merge(part, &json!({list: all}));
        }
    };
    let file = json!({"path": "plugin.yaml", "fieldRef": {"fieldPath": format!("metadata.annotations['{SETTINGS}']")}});
    append("/spec/template/spec", "volumes", json!({"name": VOLUME, "downwardAPI": {"items": [file]}}));
    let container = "/spec/template/spec/containers/0";
    append(container, "volumeMounts", json!({"name": VOLUME, "mountPath": FOLDER}));
    append(container, "env", json!({"name": "CONFIG_FILE", "value": format!("{FOLDER}/plugin.yaml")}));
}
