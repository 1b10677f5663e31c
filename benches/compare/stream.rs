//! Runs that keep coming, against `docker run --rm` of the same image under the same limits.

use std::{path::Path, thread, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, runtime::wait::await_condition};

use crate::{
    commands::bare_pod,
    engine::{Engine, WORK, await_calm, busy_milliseconds, time_each},
    support::*,
    table::{Side, Table, milliseconds, percentile},
    usage::{self, Usage},
};

const ROUNDS: usize = 3;
const WARM: usize = 8;
const RUNS: usize = 64;
const AT_ONCE: usize = 8;
const SETTLE: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(60);
/// `time` makes so many runs, so many at once, and returns how long each took.
fn measure_few(table: &mut Table, side: Side, time: impl Fn(usize, usize) -> Vec<f64>) {
    await_calm();
    table.add("one run, idle, ms", side, time(1, 1)[0]);
    await_calm();
    table.add("eight in a row, the median, ms", side, percentile(&time(WARM, 1), 0.5));
}

/// Adds rows for each of `labels`. Returns the CPU time of each run, with all that it leaves to do.
fn measure_many(
    table: &mut Table,
    cluster: &Cluster,
    side: Side,
    labels: &[&str],
    time: impl Fn(usize, usize) -> Vec<f64>,
) -> Usage {
    await_calm();
    let (machine_before, cluster_before) = (busy_milliseconds(), Usage::of_cpu(cluster));
    let mut times = Vec::new();
    let whole = milliseconds(|| times = time(RUNS, AT_ONCE));
    await_calm();
    let mut usage = Usage::of_cpu(cluster).since(&cluster_before);
    let of_machine = busy_milliseconds() - machine_before;
    let evenness = percentile(&times, 1.0) / percentile(&times, 0.5);
    for label in labels {
        table.add(&format!("{label}: 64, 8 at a time, a second"), side, RUNS as f64 * 1000.0 / whole);
        table.add(&format!("{label}: the longest over the median"), side, evenness);
        table.add(&format!("{label}: the machine's CPU time for each, ms"), side, of_machine / RUNS as f64);
    }
    usage.add("outside the cluster: clients and kernel threads", of_machine - usage.total());
    usage.over(RUNS as f64)
}

/// In percent of a core.
fn idle_cpu(cluster: &Cluster) -> Usage {
    thread::sleep(SETTLE);
    let before = Usage::of_cpu(cluster);
    thread::sleep(IDLE);
    Usage::of_cpu(cluster).since(&before).over(IDLE.as_secs_f64() * 10.0)
}

/// The least that a fresh sandbox can cost on Kubernetes: its pod comes and goes, with no claim, no Sandbox and no command.
fn start_and_end(pods: &Api<Pod>, template: &Value) {
    let name = format!("bare-{}", random_suffix(8));
    let pod = serde_json::from_value(bare_pod(template, &name)).unwrap();
    let is_ready = |pod: Option<&Pod>| fixtures::is_ready(&json!(pod));
    block_on(async {
        pods.create(&Default::default(), &pod).await.unwrap();
        await_condition(pods.clone(), &name, is_ready).await.unwrap();
        pods.delete(&name, &Default::default()).await.unwrap();
    });
}

pub fn compare(table: &mut Table, engine: &Path) {
    let cluster = &Cluster::up();
    let mut profile = vec![("idle with no pod, % of a core", idle_cpu(cluster))];
    cluster.k3d("sandbox up").ok();
    profile.push(("idle with the default pool, % of a core", idle_cpu(cluster)));
    profile.push(("the same, MB", Usage::of_memory(cluster)));

    let engine = Engine::with_image_of(cluster, engine);
    let docker_run = engine.run_line(&engine.image);
    let of_docker = |runs, at_once| engine.time(runs, at_once, &docker_run);
    let of_pool =
        |runs, at_once| time_each(runs, at_once, || drop(cluster.k3d(&format!("sandbox run --pool p -- {WORK}")).ok()));

    cluster.k3d("sandbox up --replicas 0").ok();
    cluster.up_pools("p.yaml", json!({"p": {"replicas": WARM, "cpuRequest": "50m"}}), "").ok();
    let pods = Api::namespaced(cluster.api().client, "default");
    let template = &cluster.get("sandboxtemplate p -n agent-sandbox");
    let of_bare_pods = |runs, at_once| time_each(runs, at_once, || start_and_end(&pods, template));
    let (mut of_a_run, mut of_a_pod) = (Usage::default(), Usage::default());
    for _ in 0..ROUNDS {
        measure_few(table, Side::Ours, of_pool);
        measure_few(table, Side::Peer, of_docker);
        of_a_run.absorb(measure_many(table, cluster, Side::Ours, &["runs"], of_pool));
        measure_many(table, cluster, Side::Peer, &["runs", "bare pods"], of_docker);
        of_a_pod.absorb(measure_many(table, cluster, Side::Ours, &["bare pods"], of_bare_pods));
    }
    profile.push(("a run, ms", of_a_run.over(ROUNDS as f64)));
    profile.push(("a bare pod, ms", of_a_pod.over(ROUNDS as f64)));
    usage::print(&profile);

    let name = cluster.k3d("sandbox run --pool p --keep").ok().stdout;
    let of_exec = || drop(cluster.k3d(&format!("sandbox exec {} -- {WORK}", name.trim())).ok());
    for _ in 0..ROUNDS {
        const ROW: &str = "eight in a row in one kept sandbox, the median, ms";
        await_calm();
        table.add(ROW, Side::Ours, percentile(&time_each(WARM, 1, of_exec), 0.5));
        table.add(ROW, Side::Peer, percentile(&of_docker(WARM, 1), 0.5));
    }
}
