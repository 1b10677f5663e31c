//! Runs that are killed, and requests that fail: nothing of another's changes, and the next run finishes.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::support::{fixtures::*, proxy::*, *};

const UP: &str = "sandbox up --no-wait --controller upstream";
const DOWN: &str = "sandbox down";

struct Bench {
    proxy: Proxy,
    cluster: SharedCluster,
    others: Vec<Value>,
}

impl Bench {
    /// Someone's namespace is where the profile goes, and someone's objects are named much like ours.
    fn new() -> Self {
        let cluster = SharedCluster::for_many_installs();
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "agent-sandbox-viewer"}});
        cluster.apply(&[
            namespace("agent-sandbox"),
            object("v1", "Secret", "agent-sandbox", "k3d-gpu-llm", json!({})),
            deployment("agent-sandbox", "app", 0),
            role,
        ]);
        eventually("a settled Deployment", || {
            !condition(&cluster.get("deployment app -n agent-sandbox"), "Available").is_null()
        });
        let mut bench = Self { proxy: Proxy::to(&cluster), cluster, others: Vec::new() };
        bench.others = bench.others();
        bench
    }

    fn others(&self) -> Vec<Value> {
        let paths = [
            "/api/v1/namespaces/agent-sandbox",
            "/api/v1/namespaces/agent-sandbox/secrets/k3d-gpu-llm",
            "/apis/apps/v1/namespaces/agent-sandbox/deployments/app",
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/agent-sandbox-viewer",
        ];
        let without_status = json!({"status": null, "metadata": {"resourceVersion": null, "managedFields": null}});
        paths
            .map(|path| merged(self.cluster.request(http::Method::GET, path, None).unwrap(), without_status.clone()))
            .into()
    }

    #[track_caller]
    fn finishes_unaided(&self, command: &str, after: &str) {
        assert_eq!(self.others(), self.others, "{after}");
        let ran = self.cluster.k3d(command);
        assert_eq!(ran.code, Some(0), "{after}: {}", ran.all());
        let mut left = remains(&self.cluster);
        left.retain(|name| {
            !["namespace/agent-sandbox", "clusterrole.rbac.authorization.k8s.io/agent-sandbox-viewer"]
                .contains(&&**name)
        });
        // A lock that could not be deleted expires, and the next run that has work takes it over.
        left.retain(|name| !name.starts_with("lease"));
        assert_eq!(left.len(), if command == UP { 11 } else { 0 }, "{after}: {left:#?}");
        assert_eq!(
            self.cluster.k3d(&format!("{command} --dry-run -o json")).ok().entries("changes"),
            [""; 0],
            "{after}"
        );
        assert_eq!(self.others(), self.others, "{after}");
    }

    /// Returns whether the run had that many writes.
    fn signal_after_write(&self, command: &str, nth: usize, signal: Signal) -> bool {
        let mut writes = 0;
        self.proxy.rule(move |seen| {
            writes += usize::from(seen.writes());
            match writes.cmp(&nth) {
                std::cmp::Ordering::Equal if seen.writes() => Some(Fault::Stalled),
                std::cmp::Ordering::Greater if signal == Signal::SIGKILL => Some(Fault::Status(503)),
                _ => None,
            }
        });
        let mut run = Background::start(&mut self.proxy.command(&self.cluster, command));
        eventually("the write or the end", || self.proxy.has_stalled() || run.child().try_wait().unwrap().is_some());
        let stalled = run.child().try_wait().unwrap().is_none();
        if stalled {
            run.signal(signal);
        }
        run.finish();
        stalled
    }

    /// Fails the nth request and each repeat of it. Returns the request, if the run had that many.
    fn fail_request(&self, command: &str, nth: usize, fault: Fault) -> Option<Seen> {
        let counts = |seen: &Seen| !is_routine_list(seen);
        let (mut count, mut chosen) = (0, None);
        self.proxy.rule(move |seen| {
            count += usize::from(counts(seen));
            if count == nth && chosen.is_none() {
                chosen = Some(seen.clone());
            }
            (chosen.as_ref() == Some(seen)).then_some(fault)
        });
        let ran = run(&mut self.proxy.command(&self.cluster, &format!("{command} --timeout 4s")));
        assert!(matches!(ran.code, Some(0 | 1)), "{}", ran.all());
        self.proxy.seen().into_iter().filter(counts).nth(nth - 1)
    }
}

/// `down` lists a namespace's thirty kinds by one piece of code; pods and ConfigMaps stand for the rest.
fn is_routine_list(seen: &Seen) -> bool {
    seen.uri.contains("/agent-sandbox-system/")
        && seen.uri.contains("limit=")
        && !["/pods?", "/configmaps?"].iter().any(|it| seen.uri.contains(it))
}

fn in_turn(stride: usize, attempt: impl Fn(&Bench, &str, usize) -> Option<String>) {
    let bench = Bench::new();
    let (first, stride) = if full() { (1, 1) } else { (1 + seed() as usize % stride, stride) };
    for (command, undo) in [(UP, DOWN), (DOWN, UP)] {
        let (mut finished_from, mut rounds) = (BTreeSet::new(), 0);
        for nth in (first..).step_by(stride) {
            let Some(hit) = attempt(&bench, command, nth) else { break };
            let after = format!("{command}, {nth}: {hit}");
            // Many faults leave the same state, and finishing from it once is enough.
            if finished_from.insert(bench.proxy.writes()) {
                bench.finishes_unaided(command, &after);
            }
            assert_eq!(bench.others(), bench.others, "{after}");
            bench.cluster.k3d(undo).ok();
            rounds += 1;
        }
        bench.finishes_unaided(command, "no fault");
        tell(&format!("{command}: {rounds} faults, {} states", finished_from.len()));
        assert!(rounds >= 2);
    }
}

#[test]
fn killed_after_each_write() {
    in_turn(5, |bench, command, nth| bench.signal_after_write(command, nth, Signal::SIGKILL).then(|| "killed".into()));
}

#[test]
fn each_request_denied() {
    in_turn(29, |bench, command, nth| {
        bench.fail_request(command, nth, Fault::Status(403)).map(|seen| format!("{seen:?}"))
    });
}

#[test]
fn each_request_answered_with_500() {
    in_turn(31, |bench, command, nth| {
        bench.fail_request(command, nth, Fault::Status(500)).map(|seen| format!("{seen:?}"))
    });
}

#[test]
fn each_connection_dropped() {
    in_turn(37, |bench, command, nth| bench.fail_request(command, nth, Fault::Dropped).map(|seen| format!("{seen:?}")));
}

#[test]
fn passing_trouble_is_retried_and_a_fence_never_outlives_its_use() {
    let bench = Bench::new();
    let Bench { cluster, proxy, .. } = &bench;
    for (command, fault) in [(UP, Fault::Status(429)), (DOWN, Fault::Dropped)] {
        let mut count = 0;
        proxy.rule(move |_| {
            count += 1;
            (count % 7 == 0 || (20..40).contains(&count)).then_some(fault)
        });
        run(&mut proxy.command(cluster, command)).ok();
        bench.finishes_unaided(command, "passing trouble");
    }

    let interrupt_under_fence = |signal| {
        cluster.k3d(UP).ok();
        proxy.rule(|seen| {
            (seen.writes() && seen.uri.contains("/customresourcedefinitions/")).then_some(Fault::Status(503))
        });
        let mut down = Background::start(&mut proxy.command(cluster, DOWN));
        eventually("a delete under the fence", || {
            proxy.seen().iter().any(|seen| seen.writes() && seen.uri.contains("/customresourcedefinitions/"))
        });
        down.signal(signal);
        down.finish()
    };
    interrupt_under_fence(Signal::SIGINT).exits(1).says(&["interrupted", "Run the command again"]);
    assert!(!remains(cluster).iter().any(|name| name.contains("k3d-gpu") && !name.ends_with("router")));

    interrupt_under_fence(Signal::SIGKILL);
    let denial = block_on(cluster.api().create(&sandbox("default", "late"))).unwrap_err();
    assert!(denial.message.contains("kubectl delete validatingadmissionpolicybinding"), "{denial}");
    cluster.k3d(UP).ok().says(&["removed the admission policy"]);

    proxy.rule(|seen| seen.uri.contains("validatingadmissionpolic").then_some(Fault::Status(404)));
    run(&mut proxy.command(cluster, DOWN)).ok().says(&["a short window remains"]);
    bench.finishes_unaided(DOWN, "no fence");
}
