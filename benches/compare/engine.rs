//! Docker as the peer, and the timing of many runs.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use crate::{support::*, table::milliseconds};

/// Docker 20.10 can hang for good while it starts containers side by side.
const SERIES_LIMIT: &str = "5m";
const TIMED_OUT: i32 = 124;
pub const WORK: &str = "python3 -c pass";
const LIMITS: &str = "--cpus 1 --memory 1g --pids-limit 2048 --cap-drop ALL --security-opt no-new-privileges";

/// A throwaway engine, by a program that takes `up DIR`, `in DIR COMMAND…` and `down DIR`.
pub struct Engine<'a> {
    program: &'a Path,
    folder: tempfile::TempDir,
    pub image: String,
}

impl<'a> Engine<'a> {
    /// The cluster's built-in one.
    pub fn with_image_of(cluster: &Cluster, program: &'a Path) -> Self {
        let engine = Self { program, folder: tempfile::tempdir().unwrap(), image: cluster.builtin().runtime };
        run(&mut engine.command("up")).ok();
        let archive = engine.folder.path().join("images.tar");
        let mut export = cluster.inside(&format!("ctr -n k8s.io images export - {}", engine.image));
        assert!(export.stdout(fs::File::create(&archive).unwrap()).status().unwrap().success());
        run(engine.command("in").args(["docker", "load", "--input"]).arg(archive)).ok();
        engine
    }

    pub fn run_line(&self, image: &str) -> String {
        format!("docker run --rm {LIMITS} {image} {WORK}")
    }

    /// Returns its id.
    pub fn start_container(&self) -> String {
        let line = format!("docker run --detach {LIMITS} {} sleep 3600", self.image);
        run(self.command("in").args(line.split(' '))).ok().stdout.trim().into()
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(self.program);
        // The engine is to find its distribution's runc, and not the cluster's.
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg(verb).arg(self.folder.path());
        command
    }

    /// The clients start inside, so that the way in is not counted against each run.
    pub fn time(&self, runs: usize, at_once: usize, line: &str) -> Vec<f64> {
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

pub fn time_each(runs: usize, at_once: usize, once: impl Fn() + Sync) -> Vec<f64> {
    let started = AtomicUsize::new(0);
    let next = || (started.fetch_add(1, Ordering::Relaxed) < runs).then(|| milliseconds(&once));
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..at_once).map(|_| scope.spawn(|| Vec::from_iter(std::iter::from_fn(next)))));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

/// Of all cores together, since the machine started.
pub fn busy_milliseconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks = Vec::from_iter(stat.split_whitespace().skip(1).map_while(|field| field.parse::<f64>().ok()));
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else { panic!("{stat}") };
    (user + nice + system + irq + softirq) * 10.0
}

/// Until refills and teardown are over.
pub fn await_calm() {
    eventually("a calm machine", || {
        let before = busy_milliseconds();
        thread::sleep(Duration::from_millis(1500));
        busy_milliseconds() - before < 400.0
    });
}
