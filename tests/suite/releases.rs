//! How `sandbox run` follows its claim and gives it back.

use crate::support::{proxy::*, *};

const CLAIMS: &str = "sandboxclaim -n agent-sandbox";

/// The proxy carries no exec, so the run fails there, and then releases its claim.
fn run_up_to_the_command(cluster: &Cluster, proxy: &Proxy) {
    run(&mut proxy.command(cluster, "sandbox run -- true")).exits(125);
    assert!(proxy.seen().iter().any(|seen| seen.uri.contains("/exec?")), "{:?}", proxy.seen());
}

#[test]
fn a_run_deletes_its_claim_unread_and_only_while_that_is_its_own() {
    let cluster = SharedCluster::with_sandboxes("--replicas 3");
    // The command outlasts the controller's last write to the claim, unless the machine is very busy.
    let is_released_unread = |_| {
        let requests = cluster.requests_during(|| drop(cluster.k3d("sandbox run -- sleep 2").ok()));
        let ours = requests.iter().filter(|it| text(&it["userAgent"]).starts_with("k3d-gpu/"));
        let verbs =
            Vec::from_iter(ours.filter(|it| it["objectRef"]["resource"] == "sandboxclaims").map(|it| &it["verb"]));
        verbs.iter().all(|verb| *verb != "get") && verbs.iter().filter(|verb| **verb == "delete").count() == 1
    };
    assert!((0..3).any(is_released_unread));
    assert!(cluster.list(CLAIMS).is_empty());

    let proxy = Proxy::to(&cluster);
    let is_watch: fn(&Seen) -> bool = |seen| seen.uri.contains("watch=true");
    for (is_hit, fault) in [(is_watch, Fault::Status(429)), (is_watch, Fault::Stalled), (Seen::writes, Fault::Dropped)]
    {
        let mut once = Some(fault);
        proxy.rule(move |seen| once.take_if(|_| is_hit(seen)));
        run_up_to_the_command(&cluster, &proxy);
        assert!(cluster.list(CLAIMS).is_empty(), "{fault:?}");
    }

    let mut rival = Some(cluster.tool("kubectl", &format!("label {CLAIMS} --all --overwrite {LABEL}=Helm")));
    proxy.rule(move |seen| {
        if let Some(mut rival) = rival.take_if(|_| seen.method == "DELETE") {
            run(&mut rival).ok();
        }
        None
    });
    run_up_to_the_command(&cluster, &proxy);
    let [kept] = &cluster.list(CLAIMS)[..] else { panic!("Helm's claim is gone") };
    assert_eq!(kept["metadata"]["labels"][LABEL], "Helm");
}
