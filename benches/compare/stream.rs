//! Runs that keep coming, against `docker run --rm` of the same image under the same limits.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, runtime::wait::await_condition};

use crate::{
    support::{fixtures::object, *},
    table::{Side, Table, milliseconds, percentile},
    usage::{self, Usage},
};

const ROUNDS: usize = 3;
const WARM: usize = 8;
const RUNS: usize = 64;
const AT_ONCE: usize = 8;
const SETTLE: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(60);
/// Docker 20.10 can hang for good while it starts containers side by side.
const SERIES_LIMIT: &str = "5m";
const TIMED_OUT: i32 = 124;
const WORK: &str = "python3 -c pass";
const LIMITS: &str = "--cpus 1 --memory 1g --pids-limit 2048 --cap-drop ALL --security-opt no-new-privileges";

/// A throwaway engine, by a program that takes `up DIR`, `in DIR COMMAND…` and `down DIR`.
struct Engine<'a> {
    program: &'a Path,
    folder: tempfile::TempDir,
}

impl<'a> Engine<'a> {
    fn start(program: &'a Path) -> Self {
        let engine = Self { program, folder: tempfile::tempdir().unwrap() };
        run(&mut engine.command("up")).ok();
        engine
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(self.program);
        // The engine is to find its distribution's runc, and not the cluster's.
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg(verb).arg(self.folder.path());
        command
    }

    /// The clients start inside, so that the way in is not counted against each run.
    fn time(&self, runs: usize, at_once: usize, line: &str) -> Vec<f64> {
        let mut inside = self.command("in");
        inside.args(["timeout", SERIES_LIMIT]).arg(std::env::current_exe().unwrap());
        let series = run(inside.args([TIME, &runs.to_string(), &at_once.to_string(), line]));
        assert_ne!(series.code, Some(TIMED_OUT), "the engine's runs did not end in {SERIES_LIMIT}; run this again");
        serde_json::from_str(&series.ok().stdout).unwrap()
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        run(&mut self.command("down"));
    }
}

/// The first argument under which this program only times a command.
pub const TIME: &str = "time-runs";

pub fn print_times(arguments: &[String]) {
    let [runs, at_once, line] = arguments else { panic!("{arguments:?}") };
    let words = shlex::split(line).unwrap();
    let once = || drop(run(Command::new(&words[0]).args(&words[1..])).ok());
    println!("{}", json!(time_each(runs.parse().unwrap(), at_once.parse().unwrap(), once)));
}

fn time_each(runs: usize, at_once: usize, once: impl Fn() + Sync) -> Vec<f64> {
    let started = AtomicUsize::new(0);
    let next = || (started.fetch_add(1, Ordering::Relaxed) < runs).then(|| milliseconds(&once));
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..at_once).map(|_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(next)))));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

/// Of all cores together, since the machine started.
fn busy_milliseconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks = Vec::from_iter(stat.split_whitespace().skip(1).map_while(|field| field.parse::<f64>().ok()));
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else { panic!("{stat}") };
    (user + nice + system + irq + softirq) * 10.0
}

/// Until refills and teardown are over.
fn await_calm() {
    eventually("a calm machine", || {
        let before = busy_milliseconds();
        thread::sleep(Duration::from_millis(1500));
        busy_milliseconds() - before < 400.0
    });
}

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
fn start_and_end(pods: &Api<Pod>, spec: &Value) {
    let name = format!("bare-{}", random_suffix(8));
    let pod = serde_json::from_value(object("v1", "Pod", "default", &name, json!({"spec": spec}))).unwrap();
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

    let engine = Engine::start(engine);
    let image = cluster.builtin().runtime;
    let archive = engine.folder.path().join("images.tar");
    let mut export = cluster.inside(&format!("ctr -n k8s.io images export - {image}"));
    assert!(export.stdout(fs::File::create(&archive).unwrap()).status().unwrap().success());
    run(engine.command("in").args(["docker", "load", "--input"]).arg(archive)).ok();
    let docker_run = format!("docker run --rm {LIMITS} {image} {WORK}");
    let of_docker = |runs, at_once| engine.time(runs, at_once, &docker_run);
    let of_pool = |pool: &'static str| {
        move |runs, at_once| {
            time_each(runs, at_once, || drop(cluster.k3d(&format!("sandbox run --pool {pool} -- {WORK}")).ok()))
        }
    };

    measure_many(table, cluster, Side::Ours, &["the default pool"], of_pool("python-ecores"));
    measure_many(table, cluster, Side::Peer, &["the default pool"], of_docker);

    cluster.k3d("sandbox up --replicas 0").ok();
    cluster.up_pools("p.yaml", json!({"p": {"replicas": WARM, "cpuRequest": "50m"}}), "").ok();
    let pods = Api::namespaced(cluster.api().client, "default");
    let spec = &cluster.get("sandboxtemplate p -n agent-sandbox")["spec"]["podTemplate"]["spec"];
    let of_bare_pods = |runs, at_once| time_each(runs, at_once, || start_and_end(&pods, spec));
    let (mut of_a_run, mut of_a_pod) = (Usage::default(), Usage::default());
    for _ in 0..ROUNDS {
        measure_few(table, Side::Ours, of_pool("p"));
        measure_few(table, Side::Peer, of_docker);
        of_a_run.absorb(measure_many(table, cluster, Side::Ours, &["runs"], of_pool("p")));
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
