//! Runs that keep coming, against `docker run --rm` of the same image under the same limits.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use crate::{
    support::*,
    table::{Side, Table, milliseconds, percentile},
};

const ROUNDS: usize = 3;
const WARM: usize = 8;
const RUNS: usize = 64;
const AT_ONCE: usize = 8;
const IDLE: Duration = Duration::from_secs(30);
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
        inside.arg(std::env::current_exe().unwrap()).args([TIME, &runs.to_string(), &at_once.to_string(), line]);
        serde_json::from_str(&run(&mut inside).ok().stdout).unwrap()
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
fn measure(table: &mut Table, side: Side, time: impl Fn(usize, usize) -> Vec<f64>) {
    await_calm();
    table.add("one run, idle, ms", side, time(1, 1)[0]);
    await_calm();
    table.add("eight in a row, the median, ms", side, percentile(&time(WARM, 1), 0.5));
    await_calm();
    let before = busy_milliseconds();
    measure_many(table, side, "", &time);
    await_calm();
    table.add("the machine's CPU time for each run, ms", side, (busy_milliseconds() - before) / RUNS as f64);
}

fn measure_many(table: &mut Table, side: Side, of: &str, time: impl Fn(usize, usize) -> Vec<f64>) {
    let mut times = Vec::new();
    let whole = milliseconds(|| times = time(RUNS, AT_ONCE));
    table.add(&format!("64 runs, 8 at a time{of}, a second"), side, RUNS as f64 * 1000.0 / whole);
    let evenness = percentile(&times, 1.0) / percentile(&times, 0.5);
    table.add(&format!("the longest of those{of}, over the median"), side, evenness);
}

/// The CPU time in milliseconds, and the proportional memory in megabytes, of all the cluster's processes.
fn usage_of(cluster: &Cluster) -> (f64, f64) {
    let number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    let processes = fs::read_dir(format!("/proc/{}/root/proc", cluster.folder().init().unwrap().pid)).unwrap();
    let (mut nanoseconds, mut kilobytes) = (0.0, 0.0);
    for process in processes.flatten().map(|entry| entry.path()) {
        for task in fs::read_dir(process.join("task")).into_iter().flatten().flatten() {
            nanoseconds +=
                number(&fs::read_to_string(task.path().join("schedstat")).unwrap_or_default()).unwrap_or(0.0);
        }
        let memory = fs::read_to_string(process.join("smaps_rollup")).unwrap_or_default();
        kilobytes += memory.lines().find_map(|line| number(line.strip_prefix("Pss:")?)).unwrap_or(0.0);
    }
    (nanoseconds / 1e6, kilobytes / 1024.0)
}

fn report_idle(cluster: &Cluster) {
    thread::sleep(IDLE);
    let (before, _) = usage_of(cluster);
    thread::sleep(IDLE);
    let (after, megabytes) = usage_of(cluster);
    let percent = (after - before) / IDLE.as_secs_f64() / 10.0;
    eprintln!("an idle cluster with the default pool: {percent:.1}% of a core, {megabytes:.0} MB");
}

pub fn compare(table: &mut Table, engine: &Path) {
    let cluster = &Cluster::with_sandboxes("");
    report_idle(cluster);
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

    measure_many(table, Side::Ours, " on the default pool", of_pool("python-ecores"));
    await_calm();
    measure_many(table, Side::Peer, " on the default pool", of_docker);

    cluster.k3d("sandbox up --replicas 0").ok();
    cluster.up_pools("p.yaml", json!({"p": {"replicas": WARM, "cpuRequest": "50m"}}), "").ok();
    for _ in 0..ROUNDS {
        measure(table, Side::Ours, of_pool("p"));
        measure(table, Side::Peer, of_docker);
    }
}
