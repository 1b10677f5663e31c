//! The built-in controller under load and failure, outside the cluster, with a stand-in for kubelet.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::StreamExt;
use http::Method;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent},
};

use crate::support::{
    controller::*,
    fixtures::*,
    proxy::{Fault, Proxy},
    *,
};

const CLAIMS: &str = "/apis/extensions.agents.x-k8s.io/v1beta1/namespaces/default/sandboxclaims";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SANDBOXES: &str = "/apis/agents.x-k8s.io/v1beta1/namespaces/default/sandboxes";

#[test]
fn two_hundred_claims_never_share_or_leak_a_sandbox_though_the_leader_is_killed() {
    let cluster = Cluster::up();
    install_crds(&cluster);
    let (_kubelet, mut leader) = (Kubelet::start(&cluster), start(&cluster, &builtin(), ""));
    let malformed = merged(
        sandbox("default", "malformed"),
        json!({"spec": {"podTemplate": {"spec": {"containers": [{"name": "Not Valid"}]}}}}),
    );
    cluster.apply(&[unscheduled_template("default", "t"), pool("default", "p", "t", 120), malformed]);
    let pool_is_full = || cluster.get("swp p")["status"]["readyReplicas"] == 120;
    eventually("a full pool", pool_is_full);
    let mut standby = start(&cluster, &builtin(), "");
    // On a busy machine a leader can miss its renewals. It exits then, and kubelet starts it again.
    let mut supervised = |what: &str, holds: &dyn Fn() -> bool| {
        eventually(what, || {
            if standby.child().try_wait().unwrap().is_some() {
                let log = std::fs::read_to_string(cluster.path("controller.log")).unwrap();
                assert!(log.trim_end().ends_with("two controllers never write at once"), "{log}");
                standby = start(&cluster, &builtin(), "");
            }
            holds()
        });
    };

    std::thread::scope(|scope| {
        scope.spawn(|| cluster.create_all((0..200).map(|index| claim("default", &format!("c-{index}"), "p"))));
        eventually("a first hand-over", || cluster.collection(CLAIMS).iter().any(|claim| claim["status"].is_object()));
        leader.child().kill().unwrap();
    });
    assert!(!cluster.collection(CLAIMS).iter().all(is_ready));
    supervised("every claim", &|| cluster.collection(CLAIMS).iter().filter(|claim| is_ready(claim)).count() == 200);
    supervised("a full pool and nothing more", &|| {
        pool_is_full() && cluster.collection(SANDBOXES).len() == 200 + 120 + 1
    });
    let told = BTreeSet::from_iter(
        cluster
            .collection(CLAIMS)
            .iter()
            .map(|claim| json!([claim["metadata"]["uid"], claim["status"]["sandbox"]["name"]]).to_string()),
    );
    let claimed = cluster
        .collection(SANDBOXES)
        .into_iter()
        .filter(|it| it["metadata"]["ownerReferences"][0]["kind"] == "SandboxClaim");
    assert_eq!(
        BTreeSet::from_iter(
            claimed.map(|it| json!([it["metadata"]["ownerReferences"][0]["uid"], name(&it)]).to_string())
        ),
        told
    );
    assert_eq!(condition(&cluster.get("sandbox malformed"), "Ready")["reason"], "InvalidConfiguration");

    cluster.kubectl("delete sandbox malformed");
    let writes_in = |seconds| {
        cluster::writes(
            &cluster.requests_during(|| std::thread::sleep(Duration::from_secs(seconds))),
            "agent-sandbox-controller/",
        )
    };
    let only_lease = |writes: Vec<String>| !writes.is_empty() && writes.iter().all(|write| write.contains("/leases/"));
    supervised("quiet", &|| only_lease(writes_in(3)));
    assert!(only_lease(writes_in(10)));
}

fn install_crds(cluster: &Cluster) {
    cluster.apply(&crds());
    cluster.await_crds();
}

fn with_crds() -> SharedCluster {
    let cluster = SharedCluster::empty();
    install_crds(&cluster);
    cluster
}

#[test]
fn a_claim_names_its_warm_sandbox_from_the_moment_that_it_is_ready() {
    let cluster = with_crds();
    let _controller = start(&cluster, &builtin(), "");
    let _kubelet = Kubelet::start(&cluster);
    cluster.apply(&[unscheduled_template("default", "t"), pool("default", "p", "t", 1)]);
    await_pool(&cluster, "p", 1);
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("extensions.agents.x-k8s.io", "v1beta1", "SandboxClaim"));
    let claims = Api::<DynamicObject>::namespaced_with(cluster.api().client, "default", &kind);
    let changes = block_on(claims.watch(&Default::default(), "0")).unwrap();
    cluster.apply(&[claim("default", "c", "p")]);
    let mut ready = pin!(changes.filter_map(async |change| match change.unwrap() {
        WatchEvent::Added(claim) | WatchEvent::Modified(claim) => Some(json!(claim)).filter(is_ready),
        _ => None,
    }));
    let first = block_on(ready.next()).unwrap();
    let name = sandbox_of(&first);
    assert!(name.starts_with("p-"), "{first}");
    assert_eq!(first["metadata"]["annotations"]["agents.x-k8s.io/sandbox-name"], name);
}

#[test]
fn a_hand_over_clears_a_sandboxs_field_managers_unless_another_is_among_them() {
    let cluster = with_crds();
    let _controller = start(&cluster, &builtin(), "");
    let _kubelet = Kubelet::start(&cluster);
    cluster.apply(&[unscheduled_template("default", "t")]);
    let managers_after = |name: &str, edit: &dyn Fn()| {
        cluster.apply(&[pool("default", name, "t", 1)]);
        await_pool(&cluster, name, 1);
        edit();
        cluster.apply(&[claim("default", name, name)]);
        let claim = cluster.await_ready(&format!("sandboxclaim {name}"));
        let sandbox = sandbox_of(&claim);
        assert!(sandbox.starts_with(&format!("{name}-")), "{claim}");
        cluster.kubectl(&format!("get sandbox {sandbox} -o jsonpath={{.metadata.managedFields[*].manager}}"))
    };
    assert_eq!(managers_after("plain", &|| {}), "");
    let edit = || drop(cluster.kubectl("annotate sandbox --all example.com/seen=yes --field-manager rival"));
    assert!(managers_after("edited", &edit).contains("rival"));
}

/// Makes a pool whose members are all starting, and returns their names with the youngest last.
fn starting_members(cluster: &Cluster, pool_name: &str, replicas: usize) -> Vec<String> {
    cluster.create_all([pool("default", pool_name, "t", replicas)]);
    let mut pods = Vec::new();
    eventually("the pods", || {
        pods = cluster.collection(PODS);
        pods.retain(|pod| name(pod).starts_with(&format!("{pool_name}-")));
        pods.len() == replicas
    });
    pods.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string());
    for pod in &pods {
        block_on(set_running(&cluster.api(), "default", name(pod), "False")).unwrap();
    }
    pods.iter().map(|pod| name(pod).into()).collect()
}

fn await_sandbox_of(cluster: &Cluster, claim: &str) -> String {
    let mut sandbox = String::new();
    eventually("a claim's sandbox", || {
        sandbox = sandbox_of(&cluster.request(Method::GET, &format!("{CLAIMS}/{claim}"), None).unwrap());
        !sandbox.is_empty()
    });
    sandbox
}

#[test]
fn the_first_member_to_be_ready_goes_to_the_first_claim_and_a_slow_one_goes_all_the_same() {
    let cluster = with_crds();
    let _controller = start(&cluster, &builtin(), "");
    cluster.apply(&[unscheduled_template("default", "t")]);
    // On a very busy machine the members can count as slow before one is ready.
    let is_in_order = |pool_name: &str| {
        let members = starting_members(&cluster, pool_name, 3);
        let [first, second] = ["first", "second"].map(|claim| format!("{claim}-of-{pool_name}"));
        cluster.create_all([claim("default", &first, pool_name)]);
        cluster.create_all([claim("default", &second, pool_name)]);
        std::thread::sleep(Duration::from_secs(1));
        block_on(set_running(&cluster.api(), "default", &members[2], "True")).unwrap();
        await_sandbox_of(&cluster, &first) == members[2] && members[..2].contains(&await_sandbox_of(&cluster, &second))
    };
    assert!(["a", "b", "c"].into_iter().any(is_in_order));
}

#[test]
fn a_claim_is_served_after_a_dozen_refusals_of_the_watch() {
    const REFUSALS: usize = 12;
    let cluster = with_crds();
    let proxy = Proxy::to(&cluster);
    let is_watch_of_claims = |uri: &str| uri.contains("/sandboxclaims?") && uri.contains("watch=true");
    let mut refusals = std::iter::repeat_n(Fault::Status(429), REFUSALS);
    proxy.rule(move |request| if is_watch_of_claims(&request.uri) { refusals.next() } else { None });
    let _controller = start(&cluster, &builtin(), &format!("--kubeconfig={}", proxy.kubeconfig));
    let _kubelet = Kubelet::start(&cluster);
    let watches = || proxy.seen().iter().filter(|request| is_watch_of_claims(&request.uri)).count();
    eventually("a watch that is let through", || watches() > REFUSALS);
    cluster.apply(&[unscheduled_template("default", "t"), pool("default", "p", "t", 1), claim("default", "c", "p")]);
    eventually("a ready claim", || is_ready(&cluster.get("sandboxclaim c")));
}

#[test]
fn a_member_is_not_replaced_for_the_time_that_it_stood_behind_a_gate() {
    let cluster = with_crds();
    let _controller = start(&cluster, &builtin(), "--sandbox-warm-pool-readiness-grace-period=6s");
    let mut gated = template("default", "t");
    gated["spec"]["podTemplate"]["spec"]["schedulingGates"] = json!([{"name": "example.com/queue"}]);
    cluster.apply(&[gated, pool("default", "p", "t", 1)]);
    eventually("a pod", || !cluster.list("pod").is_empty());
    let members = identities(&cluster, "sandbox");
    std::thread::sleep(Duration::from_secs(8));
    assert_eq!(identities(&cluster, "sandbox"), members);

    cluster.patch(&format!("pod {}", text(&members[0][0])), json!({"spec": {"schedulingGates": null}}));
    eventually("its start or its end", || {
        cluster.get("swp p")["status"]["readyReplicas"] == 1 || identities(&cluster, "sandbox") != members
    });
    assert_eq!(identities(&cluster, "sandbox"), members);
}

#[test]
fn the_latency_metric_counts_each_claim_once() {
    let cluster = with_crds();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let _kubelet = Kubelet::start(&cluster);
    let _controller = start(&cluster, &builtin(), &format!("--metrics-bind-address={address}"));
    cluster.apply(&[unscheduled_template("default", "t"), pool("default", "p", "t", 20)]);
    await_pool(&cluster, "p", 20);
    cluster.create_all((0..30).map(|index| claim("default", &format!("c-{index}"), "p")));
    let all_are_ready = || cluster.collection(CLAIMS).iter().filter(|claim| is_ready(claim)).count() == 30;
    eventually("every claim", all_are_ready);

    // It falls out of Ready, and comes back.
    let pod = format!("pod {}", sandbox_of(&cluster.get("sandboxclaim c-0")));
    cluster.patch(&pod, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    cluster.kubectl(&format!("delete {pod} --wait=false"));
    eventually("a claim that is not ready", || !all_are_ready());
    cluster.patch(&pod, json!({"metadata": {"finalizers": null}}));
    eventually("every claim", all_are_ready);
    let metrics = String::from_utf8(http(&address, "GET /metrics", &[], b"").1).unwrap();
    let counts = metrics.lines().filter(|line| line.contains("claim_controller_startup_latency_ms_count"));
    assert_eq!(counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum::<u32>(), 30);
}
