//! The fence and the lock, against other runs and the cluster's own policies.

use std::{sync::mpsc, time::Duration};

use http::Method;
use nix::sys::signal::Signal;

use crate::support::{fixtures::*, proxy::*, *};

const UP: &str = "sandbox up --no-wait --controller upstream";
const LOCK: &str = "lease k3d-gpu -n kube-system";
const FENCE: &str = "validatingadmissionpolicy k3d-gpu-fence";

/// Namespaces that are not ours stay, which spares the seconds that deleting them takes.
fn installed() -> SharedCluster {
    let cluster = SharedCluster::for_many_installs();
    cluster.apply(&[namespace(PROFILE), namespace(SYSTEM)]);
    cluster.k3d(UP).ok();
    cluster
}

fn enforce(cluster: &Cluster, policy: [Value; 2], denied: Value) {
    cluster.apply(&policy);
    cluster.write("denied.json", denied.to_string());
    eventually("the policy", || {
        run(&mut cluster.tool("kubectl", "create --dry-run=server -f denied.json")).code != Some(0)
    });
}

fn lease(name: &str) -> Value {
    object("coordination.k8s.io/v1", "Lease", "kube-system", name, json!({}))
}

fn deletes_crd(seen: &Seen) -> bool {
    seen.writes() && seen.uri.contains("/customresourcedefinitions/")
}

/// Creates a Sandbox just before the first CRD is deleted, and tells whether the server accepted it.
fn create_at_the_last_moment(cluster: &Cluster, proxy: &Proxy) -> mpsc::Receiver<bool> {
    cluster.write("late.json", sandbox("default", "late").to_string());
    let mut create = Some(cluster.tool("kubectl", "create -f late.json"));
    let (tell, accepted) = mpsc::channel();
    proxy.rule(move |seen| {
        if let Some(mut create) = create.take_if(|_| deletes_crd(seen)) {
            tell.send(run(&mut create).code == Some(0)).unwrap();
        }
        None
    });
    accepted
}

#[test]
fn anothers_denial_of_the_probe_is_not_taken_for_the_fences() {
    let cluster = installed();
    let proxy = Proxy::to(&cluster);
    let wants_team =
        "object.metadata.name == 'k3d-gpu' || (has(object.metadata.labels) && 'team' in object.metadata.labels)";
    enforce(&cluster, policy("a-team-label", &["leases"], wants_team), lease("unlabelled"));
    // A fence whose binding never reaches the server holds nothing off, as in its first second.
    proxy.rule(|seen| (seen.writes() && seen.uri.contains("policybindings/")).then_some(Fault::Status(409)));
    let blind = run(&mut proxy.command(&cluster, "sandbox down --timeout 5s"));
    assert_eq!(cluster.list("crd").len(), 4, "{}", blind.all());

    let accepted = create_at_the_last_moment(&cluster, &proxy);
    let ran = run(&mut proxy.command(&cluster, "sandbox down")).ok();
    assert!(!accepted.recv().unwrap(), "{}", ran.all());
}

#[test]
fn a_fence_that_cannot_be_seen_to_hold_stays_up_and_is_not_relied_on() {
    let cluster = installed();
    let proxy = Proxy::to(&cluster);
    let accepted = create_at_the_last_moment(&cluster, &proxy);
    let reads = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "delete"]});
    let fences = json!({"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    cluster.user_with("limited", json!([reads, fences]));
    let mut kubeconfig = yaml_file(proxy.kubeconfig.as_ref());
    kubeconfig["users"] = json!([{"name": "limited", "user": {"as": "system:serviceaccount:default:limited"}}]);
    kubeconfig["contexts"][0]["context"]["user"] = "limited".into();
    std::fs::write(&proxy.kubeconfig, kubeconfig.to_string()).unwrap();
    run(&mut proxy.command(&cluster, "sandbox down")).ok().says(&["a short window remains"]);
    assert!(!accepted.recv().unwrap());
    assert!(!cluster.has(FENCE));
}

/// A `down` that stands under its fence, and tries its first delete again and again.
fn down_under_fence(cluster: &Cluster, proxy: &Proxy) -> Background {
    proxy.rule(|seen| deletes_crd(seen).then_some(Fault::Status(503)));
    let down = Background::start(&mut proxy.command(cluster, "sandbox down"));
    eventually("a delete under the fence", || proxy.seen().iter().any(deletes_crd));
    down
}

#[test]
fn a_run_waits_for_a_holder_whose_clock_is_behind() {
    let cluster = installed();
    let renew = || {
        let behind = format!("{:.6}", jiff::Timestamp::now() - Duration::from_secs(180));
        let spec = json!({"holderIdentity": "elsewhere pid 7 ()", "leaseDurationSeconds": 12, "renewTime": behind});
        cluster.apply_with("--server-side --force-conflicts", &[merged(lease("k3d-gpu"), json!({"spec": spec}))]);
    };
    renew();
    let mut second = Background::start(&mut cluster.command("sandbox down -o json --timeout 16s"));
    let writes = cluster.writes_during(|| {
        while second.child().try_wait().unwrap().is_none() {
            renew();
            std::thread::sleep(Duration::from_millis(500));
        }
    });
    second.finish().exits(1).lists("problems", &["locked Lease"]);
    assert_eq!(writes, [""; 0]);
    // Its silence shows it to be dead.
    cluster.k3d("sandbox down").ok();
}

#[test]
fn without_the_lock_a_live_runs_fence_stays_and_a_dead_ones_goes() {
    let cluster = installed();
    enforce(&cluster, policy("no-lock", &["leases"], "object.metadata.name != 'k3d-gpu'"), lease("k3d-gpu"));
    let proxy = Proxy::to(&cluster);
    let mut first = down_under_fence(&cluster, &proxy);
    let fence = || cluster.get(FENCE)["metadata"]["uid"].take();
    let raised = fence();
    cluster
        .k3d(&format!("{UP} --timeout 16s -o json"))
        .exits(1)
        .lists("problems", &["locked ValidatingAdmissionPolicy"]);
    assert_eq!(fence(), raised);

    // Its process lives, as one on another machine would seem to.
    first.signal(Signal::SIGSTOP);
    cluster.k3d(UP).ok().says(&["removed the admission policy"]);
}

#[test]
fn a_run_that_has_lost_the_lock_makes_no_further_change() {
    let cluster = installed();
    let proxy = Proxy::to(&cluster);
    let mut steal =
        Some(cluster.tool("kubectl", &format!(r#"patch {LOCK} -p '{{"spec":{{"holderIdentity":"other"}}}}'"#)));
    proxy.rule(move |seen| {
        if let Some(mut steal) = steal.take_if(|_| seen.writes() && seen.uri.contains("/sandboxwarmpools/")) {
            run(&mut steal).ok();
        }
        None
    });
    let ran = run(&mut proxy.command(&cluster, "sandbox down -o json")).exits(1).lists("problems", &["locked Lease"]);
    assert_eq!(ran.entries("changes"), ["deleted SandboxWarmPool python-ecores"]);
    assert!(cluster.has("sandboxtemplate python-ecores -n agent-sandbox"));
    assert_eq!(cluster.get(LOCK)["spec"]["holderIdentity"], "other");
}

#[test]
fn a_run_that_has_lost_the_lock_leaves_its_successors_fence() {
    let cluster = installed();
    let proxy = Proxy::to(&cluster);
    let mut first = down_under_fence(&cluster, &proxy);
    first.signal(Signal::SIGSTOP);
    let other_proxy = Proxy::to(&cluster);
    let _second = down_under_fence(&cluster, &other_proxy);
    let raised = cluster.get(FENCE)["metadata"]["uid"].take();
    first.signal(Signal::SIGCONT);
    first.finish().exits(1).says(&["another run took the lock"]);
    assert_eq!(cluster.get(FENCE)["metadata"]["uid"], raised);
}

#[test]
fn a_fence_that_someone_lifts_is_raised_again() {
    let cluster = installed();
    let proxy = Proxy::to(&cluster);
    cluster.write("late.json", sandbox("default", "late").to_string());
    let lift = "kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy k3d-gpu-fence";
    let mut meddle =
        Some(cluster.tool("sh", &format!("-c '{lift}; until kubectl create -f late.json; do sleep 0.1; done'")));
    let mut is_fenced = false;
    // Of the lists under the fence, this one is sent last.
    proxy.rule(move |seen| {
        is_fenced |= seen.writes() && seen.uri.contains("policybindings/");
        let is_last_read = is_fenced && seen.method == "GET" && seen.uri.contains("/cronjobs?");
        if let Some(mut meddle) = meddle.take_if(|_| is_last_read) {
            tokio::task::block_in_place(|| run(&mut meddle).ok());
        }
        None
    });
    run(&mut proxy.command(&cluster, "sandbox down")).ok();
    cluster.request(Method::GET, "/apis/agents.x-k8s.io/v1beta1/namespaces/default/sandboxes/late", None).unwrap();
}
