//! The built-in controller, as a pod under the manifest's RBAC, with real pods.

use crate::support::{controller::await_pool, fixtures::*, *};

const NS: &str = "default";

fn cluster_with(objects: &[Value]) -> SharedCluster {
    let cluster = SharedCluster::with_sandboxes("--replicas 0");
    cluster.apply(objects);
    cluster
}

#[track_caller]
fn await_reason(cluster: &Cluster, what: &str, reason: &str) {
    eventually(&format!("{what} to be {reason}"), || condition(&cluster.get(what), "Ready")["reason"] == reason);
}

fn pod_metadata(metadata: Value) -> Value {
    json!({"spec": {"podTemplate": {"metadata": metadata}}})
}

#[test]
fn labels_and_annotations_follow_the_template_in_place() {
    let first = pod_metadata(json!({"labels": {"tier": "a", "gone": "x"}, "annotations": {"note": "a", "gone": "x"}}));
    let cluster = cluster_with(&[
        merged(sandbox(NS, "plain"), first.clone()),
        merged(template(NS, "t"), first),
        pool(NS, "p", "t", 1),
    ]);
    await_pool(&cluster, "p", 1);
    cluster.apply(&[claim(NS, "c", "p")]);
    let warm = sandbox_of(&cluster.await_ready("sandboxclaim c"));
    assert!(warm.starts_with("p-"));

    for (pod, edited, value) in [
        ("plain", "sandbox plain", "b"),
        (&*warm, "sandboxtemplate t", "b"),
        (&*warm, &*format!("sandbox {warm}"), "c"),
    ] {
        let pod = &format!("pod {pod}");
        let before = cluster.await_ready(pod);
        cluster.kubectl(&format!("annotate {pod} theirs=kept --overwrite"));
        cluster.patch(
            edited,
            pod_metadata(
                json!({"labels": {"tier": value, "gone": null}, "annotations": {"note": value, "gone": null}}),
            ),
        );
        eventually(edited, || cluster.get(pod)["metadata"]["annotations"]["note"] == value);
        let after = cluster.get(pod);
        let (labels, annotations) = (&after["metadata"]["labels"], &after["metadata"]["annotations"]);
        assert!(
            labels["tier"] == value
                && labels["gone"].is_null()
                && annotations["gone"].is_null()
                && annotations["theirs"] == "kept",
            "{after:#}"
        );
        assert_eq!(
            (&after["metadata"]["uid"], &after["status"]["containerStatuses"]),
            (&before["metadata"]["uid"], &before["status"]["containerStatuses"])
        );
    }
}

#[test]
fn a_lost_pod_takes_its_sandbox_and_claim_out_of_ready_whatever_its_name() {
    let cluster = cluster_with(&[
        template(NS, "t"),
        pool(NS, "p", "t", 1),
        merged(pod(NS, "stray"), json!({"metadata": {"labels": {"agents.x-k8s.io/adoptable": "true"}}})),
    ]);
    await_pool(&cluster, "p", 1);
    let adopting =
        merged(sandbox(NS, "adopter"), json!({"metadata": {"annotations": {"agents.x-k8s.io/pod-name": "stray"}}}));
    cluster.apply(&[claim(NS, "c", "p"), adopting]);
    let warm = sandbox_of(&cluster.await_ready("sandboxclaim c"));
    cluster.await_ready("sandbox adopter");
    assert!(!cluster.has("pod adopter"));

    let of_claim = ["sandboxclaim c".to_owned(), format!("sandbox {warm}")];
    for (pod, watchers, evict) in [
        (&*warm, &of_claim[..], false),
        (&*warm, &of_claim[..], true),
        ("stray", &["sandbox adopter".into()][..], false),
    ] {
        // The finalizer holds the pod, so that the moment in between can be seen.
        cluster.patch(&format!("pod {pod}"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        if evict {
            let eviction = object("policy/v1", "Eviction", NS, pod, json!({}));
            cluster
                .request(http::Method::POST, &format!("/api/v1/namespaces/{NS}/pods/{pod}/eviction"), Some(&eviction))
                .unwrap();
        } else {
            cluster.kubectl(&format!("delete pod {pod} --wait=false"));
        }
        eventually("Ready to fall", || watchers.iter().all(|what| !is_ready(&cluster.get(what))));
        cluster.patch(&format!("pod {pod}"), json!({"metadata": {"finalizers": null}}));
        watchers.iter().for_each(|what| drop(cluster.await_ready(what)));
    }
}

#[test]
fn a_sandbox_has_a_service_and_a_volume_and_can_be_suspended_and_expire() {
    let container = json!({"name": "main", "image": PAUSE, "ports": [{"containerPort": 80}], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let volumes = json!([{"metadata": {"name": "data"}, "spec": volume_spec()}]);
    let spec = json!({"spec": {"service": true, "volumeClaimTemplates": volumes, "podTemplate": {"spec": {"containers": [container]}}}});
    let cluster = cluster_with(&[merged(sandbox(NS, "s"), spec), pod(NS, "taken"), sandbox(NS, "taken")]);
    assert_eq!(cluster.await_ready("sandbox s")["status"]["serviceFQDN"], "s.default.svc.cluster.local");
    assert_eq!(cluster.get("service s")["spec"]["ports"][0]["name"], "p-80-tcp");
    cluster.kubectl("exec s -- touch /data/kept");

    cluster.patch("sandbox s", json!({"spec": {"operatingMode": "Suspended"}}));
    eventually("suspension", || condition(&cluster.get("sandbox s"), "Suspended")["reason"] == "PodTerminated");
    assert!(!cluster.has("pod s") && cluster.has("service s"));
    cluster.patch("sandbox s", json!({"spec": {"operatingMode": "Running"}}));
    cluster.await_ready("sandbox s");
    cluster.kubectl("exec s -- test -e /data/kept");

    cluster.patch("sandbox s", json!({"spec": {"shutdownTime": "2000-01-01T00:00:00Z"}}));
    await_reason(&cluster, "sandbox s", "SandboxExpired");
    eventually("the children's end", || !cluster.has("pod s") && !cluster.has("service s"));
    assert!(cluster.has("pvc data-s"));
    cluster.patch("sandbox s", json!({"spec": {"shutdownPolicy": "Delete"}}));
    eventually("its deletion", || !cluster.has("sandbox s"));
    await_reason(&cluster, "sandbox taken", "ReconcilerError");
    assert!(cluster.get("pod taken")["metadata"]["ownerReferences"].is_null());
    eventually("the volume's release", || cluster.list("pv").is_empty());
}

#[test]
fn claims_follow_their_templates_policies() {
    let open = json!({"spec": {"envVarsInjectionPolicy": "Allowed", "volumeClaimTemplatesPolicy": "Allowed", "networkPolicy": {"ingress": []}}});
    let env = json!({"spec": {"env": [{"name": "GREETING", "value": "hello"}]}});
    let volume = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume_spec()}]}});
    let labelled = |key: &str| json!({"spec": {"additionalPodMetadata": {"labels": {key: "x"}}}});
    let cluster = cluster_with(&[
        template(NS, "closed"),
        merged(template(NS, "open"), open),
        pool(NS, "closed", "closed", 0),
        pool(NS, "open", "open", 1),
        pool(NS, "empty", "absent", 1),
        merged(
            merged(merged(claim(NS, "cold", "open"), env.clone()), volume.clone()),
            labelled("sandbox.users.io/job"),
        ),
    ]);
    for (index, (pool, extra, reason)) in [
        ("closed", env, "EnvVarsInjectionRejected"),
        ("closed", volume, "VolumeClaimTemplatesError"),
        ("closed", labelled("app"), "InvalidMetadata"),
        ("closed", json!({"spec": {"lifecycle": {"shutdownTime": "2000-01-01T00:00:00Z"}}}), "ClaimExpired"),
        ("absent", json!({}), "WarmPoolNotFound"),
        ("empty", json!({}), "TemplateNotFound"),
    ]
    .into_iter()
    .enumerate()
    {
        cluster.apply(&[merged(claim(NS, &format!("bad-{index}"), pool), extra)]);
        await_reason(&cluster, &format!("sandboxclaim bad-{index}"), reason);
    }
    assert_eq!(sandbox_of(&cluster.await_ready("sandboxclaim cold")), "cold");
    assert_eq!(cluster.kubectl("exec cold -- sh -c 'echo $GREETING'"), "hello\n");
    assert!(
        cluster.has("pvc data-cold") && cluster.get("pod cold")["metadata"]["labels"]["sandbox.users.io/job"] == "x"
    );
    eventually("an event", || cluster.kubectl("get events").contains("SandboxProvisioned"));

    assert_eq!(
        cluster.get("networkpolicy closed-network-policy")["spec"]["egress"][0]["to"][0]["ipBlock"]["cidr"],
        "0.0.0.0/0"
    );
    cluster.patch("networkpolicy open-network-policy", json!({"spec": {"ingress": [{}]}}));
    eventually("the drift's repair", || cluster.get("networkpolicy open-network-policy")["spec"]["ingress"].is_null());
    cluster.patch("sandboxtemplate open", json!({"spec": {"networkPolicyManagement": "Unmanaged"}}));
    eventually("the policy's end", || !cluster.has("networkpolicy open-network-policy"));

    let controller = name(&cluster.list(&format!("pod -n {SYSTEM}"))[0]).to_owned();
    let served = |port: u16, path: &str| {
        cluster.kubectl(&format!("get --raw /api/v1/namespaces/{SYSTEM}/pods/{controller}:{port}/proxy/{path}"))
    };
    // The controller also counts the claims of earlier tests.
    let counts_ours =
        |line: &str| line.starts_with("agent_sandbox_claim_creation_total") && line.contains(r#"warmpool_name="open""#);
    assert!(served(8080, "metrics").lines().any(counts_ours) && served(8081, "readyz").contains("ok"));
}

#[test]
fn pools_scale_and_hand_out_only_what_their_strategy_allows() {
    let version = |value: &str| json!({"spec": {"podTemplate": {"spec": {"containers": [{"name": "main", "image": PAUSE, "env": [{"name": "V", "value": value}]}]}}}});
    let recreating = merged(pool(NS, "recreate", "t", 1), json!({"spec": {"updateStrategy": {"type": "Recreate"}}}));
    let cluster = cluster_with(&[merged(template(NS, "t"), version("old")), pool(NS, "replenish", "t", 3), recreating]);
    await_pool(&cluster, "replenish", 3);
    cluster.kubectl("scale swp replenish --replicas 1");
    eventually("the shrink", || cluster.list("sandbox").len() == 2);
    await_pool(&cluster, "recreate", 1);

    cluster.apply(&[
        merged(template(NS, "t"), version("new")),
        claim(NS, "fresh", "recreate"),
        claim(NS, "stale", "replenish"),
    ]);
    for (claim, expected) in [("fresh", "new\n"), ("stale", "old\n")] {
        let pod = sandbox_of(&cluster.await_ready(&format!("sandboxclaim {claim}")));
        assert_eq!(cluster.kubectl(&format!("exec {pod} -- sh -c 'echo $V'")), expected);
    }

    // The member loses its pod, and the quota denies it another.
    await_pool(&cluster, "replenish", 1);
    let member = cluster
        .list("sandbox")
        .into_iter()
        .find(|it| it["metadata"]["ownerReferences"][0]["name"] == "replenish")
        .unwrap();
    cluster.kubectl("create quota none --hard pods=0");
    eventually("the quota", || cluster.get("quota none")["status"]["hard"].is_object());
    cluster.kubectl(&format!("delete pod {}", name(&member)));
    cluster.apply(&[claim(NS, "late", "replenish")]);
    eventually("an answer", || !sandbox_of(&cluster.get("sandboxclaim late")).is_empty());
    assert_eq!(sandbox_of(&cluster.get("sandboxclaim late")), "late");
}

#[test]
fn a_claimed_pod_has_its_claims_uid() {
    let cluster = cluster_with(&[template(NS, "t"), pool(NS, "warm", "t", 1), pool(NS, "cold", "t", 0)]);
    await_pool(&cluster, "warm", 1);
    let label = "agents.x-k8s.io/claim-uid";
    assert!(cluster.list(&format!("pod -l {label}")).is_empty());
    for pool in ["warm", "cold"] {
        cluster.apply(&[claim(NS, pool, pool)]);
        let claim = cluster.await_ready(&format!("sandboxclaim {pool}"));
        let pod = format!("pod {}", sandbox_of(&claim));
        eventually(pool, || cluster.get(&pod)["metadata"]["labels"][label] == claim["metadata"]["uid"]);
    }
}

#[test]
fn claims_that_wait_for_room_are_served_in_order_and_say_why_they_wait() {
    let cluster = SharedCluster::with_controller();
    let cores: u32 = text(&cluster.node()["status"]["allocatable"]["cpu"]).parse().unwrap();
    cluster.k3d(&format!("sandbox up --cpu {}m", cores * 600)).ok();
    let mut holder = cluster.keep();
    let named = |name: &str| format!("sandboxclaim {name} -n agent-sandbox");
    for name in ["m", "z", "gives-up", "a", "q"] {
        cluster.apply(&[claim("agent-sandbox", name, "python-ecores")]);
        eventually("the reason", || cluster.get(&named(name))["status"].to_string().contains("Insufficient cpu"));
    }
    cluster
        .k3d("sandbox run --wait 10s -- true")
        .exits(125)
        .says(&["in line for pool python-ecores", "Insufficient cpu"]);
    cluster.kubectl(&format!("delete {}", named("gives-up")));

    for next in ["m", "z", "a", "q"] {
        cluster.kubectl(&format!("delete {}", named(&holder)));
        let mut served = Vec::new();
        eventually("a claim with a sandbox", || {
            served = cluster.list("sandboxclaims -n agent-sandbox");
            served.retain(|claim| !sandbox_of(claim).is_empty());
            !served.is_empty()
        });
        assert_eq!(Vec::from_iter(served.iter().map(|claim| text(&claim["metadata"]["name"]))), [next]);
        holder = next.into();
    }
    cluster.await_ready(&named(&holder));
}
