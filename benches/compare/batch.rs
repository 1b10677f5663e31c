//! What a harness does, on the default pool and against Docker: batches, runs, and copies of a prepared sandbox.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    time::Instant,
};

use crate::{
    engine::{Engine, WORK, await_calm, time_each},
    support::*,
    table::{Side, Table, milliseconds},
};

const ROUNDS: usize = 3;
const JOBS: usize = 400;
const RUNS: usize = 128;
const AT_ONCE: usize = 8;
/// 200 MB in 10,000 files.
const PREPARE: &str = "for d in $(seq 100); do mkdir $d; head -c 2000000 /dev/urandom | split -b 20000 - $d/; done";

fn write_jobs(cluster: &Cluster, count: usize) {
    cluster.write("jobs", format!("{}\n", json!({"command": shlex::split(WORK)})).repeat(count));
}

/// Jobs a second: over the whole command, and from its first result on.
fn rates(cluster: &Cluster, flags: &str) -> [f64; 2] {
    write_jobs(cluster, JOBS);
    await_calm();
    let began = Instant::now();
    let mut batch = Background::start(&mut cluster.command(&format!("sandbox batch {flags} jobs")));
    let lines = BufReader::new(batch.child().stdout.take().unwrap()).lines().map(Result::unwrap);
    let times = Vec::from_iter(lines.filter(|line| line.contains(r#""exitCode":0,"#)).map(|_| Instant::now()));
    batch.finish().ok();
    assert_eq!(times.len(), JOBS);
    [JOBS as f64 / began.elapsed().as_secs_f64(), (JOBS - 1) as f64 / times[0].elapsed().as_secs_f64()]
}

fn rate_of_runs(series: impl FnOnce() -> Vec<f64>) -> f64 {
    await_calm();
    RUNS as f64 * 1000.0 / milliseconds(|| drop(series()))
}

fn cluster_with_runc() -> Cluster {
    let cluster = Cluster::planned();
    std::fs::create_dir(cluster.path("tools")).unwrap();
    std::os::unix::fs::symlink(tools().join("lib"), cluster.path("tools/lib")).unwrap();
    cluster.start(&cluster.path("tools"));
    cluster
}

fn compare_setup(table: &mut Table, cluster: &Cluster) {
    cluster.up_pools("p.yaml", json!({"p": {"setup": ["date >/etc/made"]}}), "").ok();
    for _ in 0..31 {
        for (side, line) in [(Side::Ours, "sandbox up -f p.yaml"), (Side::Peer, "sandbox up")] {
            let time = milliseconds(|| drop(cluster.k3d(line).ok()));
            table.add("`sandbox up -f` with a setup / `sandbox up`, nothing to do, ms", side, time);
        }
    }
    cluster.k3d("sandbox down --pool p").ok();
}

pub fn compare(table: &mut Table, engine: &Path) {
    let [cluster, with_runc] = &[Cluster::up(), cluster_with_runc()];
    for cluster in [cluster, with_runc] {
        cluster.k3d("sandbox up").ok();
    }
    compare_setup(table, cluster);
    let engine = Engine::with_image_of(cluster, engine);
    run(cluster.command("sandbox run --keep --name prepared -- sh -ec").arg(PREPARE)).ok();
    engine.time(1, 1, &format!("docker run --name prepared {} sh -ec '{PREPARE}'", engine.image));
    let run_copy = format!("sh -ec 'image=$(docker commit prepared); {}'", engine.run_line("$image"));
    let run_once = |flags: &str| drop(cluster.k3d(&format!("sandbox run {flags} -- {WORK}")).ok());

    for _ in 0..ROUNDS {
        let of_docker = rate_of_runs(|| engine.time(RUNS, AT_ONCE, &engine.run_line(&engine.image)));
        for (row, rate) in [
            ("batch with crun", rates(cluster, "")[0]),
            ("batch with runc", rates(with_runc, "")[0]),
            ("batch --from, from the first result on", rates(cluster, "--from prepared")[1]),
            ("run, 8 at a time", rate_of_runs(|| time_each(RUNS, AT_ONCE, || run_once("")))),
        ] {
            table.add(&format!("{row}, a second"), Side::Ours, rate);
            table.add(&format!("{row}, a second"), Side::Peer, of_docker);
        }
        const COPY: &str = "run --from / docker commit and run, ms";
        await_calm();
        table.add(COPY, Side::Peer, engine.time(1, 1, &run_copy)[0]);
        eventually("a pool that has shrunk", || cluster.list("pod -n agent-sandbox").len() == 2);
        await_calm();
        table.add(COPY, Side::Ours, milliseconds(|| run_once("--from prepared")));
    }

    for (side, count) in [(Side::Peer, 1000), (Side::Ours, 10_000)] {
        write_jobs(cluster, count);
        await_calm();
        let began = Instant::now();
        let (ran, megabytes) = with_peak_memory(&cluster.command("sandbox batch jobs"), Stdio::null(), Stdio::null());
        ran.ok();
        table.add("10,000 jobs / 1,000, s", side, began.elapsed().as_secs_f64());
        table.add("10,000 jobs / 1,000, peak MB", side, megabytes);
    }
}
