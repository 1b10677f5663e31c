//! The built-in controller against another program, in turn on one API server. A stand-in for kubelet marks pods ready.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt};
use http::Method;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::{
    support::{controller::*, fixtures::*, *},
    table::{Side, Table, milliseconds, percentile},
};

/// The second slowest of 100 claims varies widely, so latency is measured in every round, and the rest only in some.
const ROUNDS: usize = 9;
const WHOLE_ROUND_EVERY: usize = 3;
const SINGLE_CLAIMS: usize = 100;
const BURST: usize = 300;
const NS: &str = "default";

pub fn compare(table: &mut Table, peer: &str) {
    let cluster = &Cluster::up();
    cluster.apply(&crds());
    cluster.await_crds();
    cluster.apply(&[unscheduled_template(NS, "t")]);
    let _kubelet = Kubelet::start(cluster);
    // Until the garbage collector has noticed the new kinds.
    std::thread::sleep(Duration::from_secs(35));
    for round in 0..ROUNDS {
        let is_whole = round % WHOLE_ROUND_EVERY == 0;
        for (side, program) in [(Side::Ours, builtin()), (Side::Peer, peer.into())] {
            let mut controller = start(cluster, &as_installed(cluster, &program), "--leader-elect=false");
            let pid = controller.child().id();
            let mut add = |row: &str, sample| table.add(row, side, sample);
            measure_single_claims(cluster, pid, &mut add);
            if is_whole {
                measure_many(cluster, pid, &mut add);
            }
            drop(controller);
            for collection in [claims(), pools(), sandboxes(), path("api/v1", "pods"), path("api/v1", "events")] {
                eventually("an empty namespace", || cluster.request(Method::DELETE, &collection, None).is_ok());
            }
            std::thread::sleep(Duration::from_secs(5));
        }
        if is_whole {
            let (single, burst) = floor(cluster);
            eprintln!(
                "three writes in a row and no controller: p50 {single:.1} ms for one claim, {burst:.0} ms for {BURST}"
            );
        }
    }
}

/// The same command line, with a copy of the program that must be read from disk. The linker leaves its output in the page
/// cache in large pieces, and a process that touches one has all of it counted as its own memory.
fn as_installed(cluster: &Cluster, line: &str) -> String {
    let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let copy = cluster.path(&format!("controller-{}", random_suffix(8)));
    fs::copy(which::which(program).unwrap(), &copy).unwrap();
    let file = fs::File::open(&copy).unwrap();
    file.sync_all().unwrap();
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
    format!("{} {arguments}", copy.display())
}

/// Returns the controller's CPU time for it.
fn fill(cluster: &Cluster, pid: u32, replicas: usize) -> f64 {
    let before = cpu_milliseconds(pid);
    cluster.apply(&[pool(NS, "p", "t", replicas)]);
    await_pool(cluster, replicas);
    cpu_milliseconds(pid) - before
}

fn measure_single_claims(cluster: &Cluster, pid: u32, add: &mut dyn FnMut(&str, f64)) {
    fill(cluster, pid, 1);
    add("CPU for each sandbox of a pool of 100, ms", fill(cluster, pid, 100) / 99.0);
    let singles = block_on(async {
        let (api, mut ready, mut times) = (cluster.api(), ready_claims(cluster), Vec::new());
        for name in (0..SINGLE_CLAIMS).map(|index| format!("single-{index}")) {
            // A pause of no fixed length, so that claims do not keep step with a controller's timers.
            let _ = tokio::time::timeout(Duration::from_millis(fastrand::u64(150..450)), ready.by_ref().count()).await;
            let (began, claim) = (Instant::now(), claim(NS, &name, "p"));
            tokio::join!(api.create(&claim), ready.by_ref().any(async |ready| ready == name)).0.unwrap();
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        times
    });
    add("claim to Ready, p50, ms", percentile(&singles, 0.5));
    add("claim to Ready, p99, ms", percentile(&singles, 0.99));
}

/// Goes on from the single claims, which keep their sandboxes.
fn measure_many(cluster: &Cluster, pid: u32, add: &mut dyn FnMut(&str, f64)) {
    await_pool(cluster, 100);
    fill(cluster, pid, BURST);
    let requests = cluster.requests_during(|| {
        let mut ready = ready_claims(cluster);
        let mut await_count = |prefix: &str, count| {
            let mut seen = BTreeSet::new();
            while seen.len() < count {
                seen.extend(block_on(ready.next()).filter(|name| name.starts_with(prefix)));
            }
        };
        await_count("single-", SINGLE_CLAIMS);
        let burst = milliseconds(|| {
            std::thread::scope(|scope| {
                scope.spawn(|| cluster.create_all((0..BURST).map(|index| claim(NS, &format!("burst-{index}"), "p"))));
                await_count("burst-", BURST);
            });
        });
        add("a burst of 300 claims, ms", burst);
        await_pool(cluster, BURST);
    });
    let all_writes = cluster::writes(&requests, "").len() - cluster::writes(&requests, "someone-else").len();
    add("writes for each claim, with its refill", all_writes as f64 / BURST as f64);

    let room = 1_000 - SINGLE_CLAIMS - BURST;
    add("CPU for each sandbox from 700 to 1,000, ms", fill(cluster, pid, room) / (room - BURST) as f64);
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    for (field, row) in
        [("VmRSS:", "memory with 1,000 sandboxes, MB"), ("RssAnon:", "the same without the program's own file, MB")]
    {
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        add(row, kilobytes.unwrap() / 1024.0);
    }
}

fn path(api: &str, plural: &str) -> String {
    format!("/{api}/namespaces/{NS}/{plural}")
}

fn claims() -> String {
    path("apis/extensions.agents.x-k8s.io/v1beta1", "sandboxclaims")
}

fn pools() -> String {
    path("apis/extensions.agents.x-k8s.io/v1beta1", "sandboxwarmpools")
}

fn sandboxes() -> String {
    path("apis/agents.x-k8s.io/v1beta1", "sandboxes")
}

/// Full, and still so after a pause: the count trails a hand-over.
fn await_pool(cluster: &Cluster, replicas: usize) {
    let full = || {
        cluster.request(Method::GET, &format!("{}/p", pools()), None).unwrap()["status"]["readyReplicas"] == replicas
    };
    loop {
        eventually("a full pool", full);
        std::thread::sleep(Duration::from_secs(3));
        if full() {
            return;
        }
    }
}

fn cpu_milliseconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanoseconds = |stat: String| stat.split(' ').next()?.parse::<f64>().ok();
    threads.filter_map(|thread| nanoseconds(fs::read_to_string(thread.path().join("schedstat")).ok()?)).sum::<f64>()
        / 1e6
}

fn ready_claims(cluster: &Cluster) -> impl Stream<Item = String> + Unpin + use<> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("extensions.agents.x-k8s.io", "v1beta1", "SandboxClaim"));
    let claims = Api::<DynamicObject>::namespaced_with(cluster.api().client, NS, &kind);
    let changes = watcher(claims, watcher::Config::default()).applied_objects();
    changes.filter_map(async |claim| claim.ok().filter(|claim| is_ready(&claim.data))?.metadata.name).boxed()
}

/// What the API server needs for the least that a hand-over takes: create the claim, patch a Sandbox, patch the status.
fn floor(cluster: &Cluster) -> (f64, f64) {
    cluster.create_all((0..SINGLE_CLAIMS + BURST).map(|index| sandbox(NS, &format!("floor-{index}"))));
    let api = &cluster.api();
    let hand_over = async |index: usize| {
        let name = format!("floor-{index}");
        let patch = async |path: String, body: Value| api.merge_patch(&path, &body).await.unwrap();
        api.create(&claim(NS, &name, "p")).await.unwrap();
        patch(format!("{}/{name}", sandboxes()), json!({"metadata": {"labels": {"claimed": "true"}}})).await;
        patch(format!("{}/{name}/status", claims()), json!({"status": {"sandbox": {"name": name}}})).await;
    };
    let after_a_pause = |index| {
        std::thread::sleep(Duration::from_millis(100));
        milliseconds(|| block_on(hand_over(index)))
    };
    let singles = Vec::from_iter((0..SINGLE_CLAIMS).map(after_a_pause));
    let burst = milliseconds(|| {
        block_on(futures::stream::iter(SINGLE_CLAIMS..SINGLE_CLAIMS + BURST).for_each_concurrent(64, hand_over))
    });
    for collection in [claims(), sandboxes()] {
        cluster.request(Method::DELETE, &collection, None).unwrap();
    }
    (percentile(&singles, 0.5), burst)
}
