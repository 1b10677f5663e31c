//! Others act while k3d-gpu does.

use std::time::Duration;

use http::Method;

use crate::support::{fixtures::*, proxy::*, *};

const UP: &str = "sandbox up --no-wait --controller upstream";

#[test]
fn no_sandbox_that_was_created_during_down_is_lost() {
    let cluster = SharedCluster::for_many_installs();
    // Namespaces that are not ours stay, which spares each round the seconds that deleting them takes.
    cluster.apply(&[namespace("agent-sandbox"), namespace(SYSTEM)]);
    let (api, mut random) = (cluster.api(), fastrand::Rng::with_seed(seed()));
    let binding = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/k3d-gpu-fence";
    let (mut kept, mut kept_at_fence, mut fenced, mut too_late) = (0, 0, 0, 0);
    for round in 0..if full() { 100 } else { 12 } {
        cluster.k3d(UP).ok();
        let path = format!("/apis/agents.x-k8s.io/v1beta1/namespaces/default/sandboxes/round-{round}");
        let theirs = sandbox("default", &format!("round-{round}"));
        let create = |query: &str| {
            let path = format!("{path}?fieldManager=them{query}");
            block_on(api.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(&theirs)))
        };
        let mut down = Background::start(&mut cluster.command("sandbox down"));
        let mut wait_for = |holds: &dyn Fn() -> bool| while !holds() && down.child().try_wait().unwrap().is_none() {};
        // In turn: at the start, while the fence is about to take effect, and once it has.
        match round % 3 {
            0 => std::thread::sleep(Duration::from_millis(random.u64(..300))),
            1 => {
                wait_for(&|| cluster.request(Method::GET, binding, None).is_ok());
                std::thread::sleep(Duration::from_millis(500).mul_f64(random.f64().powi(3)));
            }
            _ => wait_for(&|| create("&dryRun=All").is_err()),
        }
        let created = create("");
        down.finish().ok();
        match created {
            Ok(_) => {
                cluster.request(Method::DELETE, &path, None).unwrap_or_else(|lost| panic!("round {round}: {lost}"));
                kept += 1;
                kept_at_fence += usize::from(round % 3 == 1);
            }
            Err(denial) if denial.message.contains("ValidatingAdmissionPolicy 'k3d-gpu-fence'") => fenced += 1,
            Err(_) => too_late += 1,
        }
    }
    tell(&format!(
        "kept {kept} ({kept_at_fence} as the fence rose), denied by the fence {fenced}, too late {too_late}"
    ));
    assert!(kept > 0 && fenced > 0);
}

#[test]
fn runs_at_once_end_in_one_whole_state() {
    let cluster = SharedCluster::for_many_installs();
    for commands in [[UP, UP, UP], [UP, "sandbox down", UP], ["sandbox down", UP, "sandbox down"], ["sandbox down"; 3]]
    {
        for run in commands.map(|command| Background::start(&mut cluster.command(command))) {
            run.finish().ok();
        }
        let missing = cluster.k3d(&format!("{UP} --dry-run -o json")).ok().entries("changes").len();
        assert!(
            matches!((missing, remains(&cluster).len()), (0, 12) | (21, 0)),
            "{commands:?}: {:#?}",
            remains(&cluster)
        );
    }
}

#[test]
fn a_rivals_create_or_change_between_our_read_and_our_write_wins() {
    let cluster = SharedCluster::for_many_installs();
    let proxy = Proxy::to(&cluster);
    let just_before = |path: &'static str, kubectl: String| {
        let mut rival = Some(cluster.tool("kubectl", &kubectl));
        proxy.rule(move |seen| {
            if seen.writes()
                && seen.uri.contains(path)
                && let Some(mut rival) = rival.take()
            {
                run(&mut rival).ok();
            }
            None
        });
    };
    // This pins an undocumented answer: an apply that names resourceVersion 1 creates, or conflicts.
    just_before("/deployments/", format!("create {CONTROLLER} --image {EAT_IMAGE}"));
    run(&mut proxy.command(&cluster, UP)).exits(1).says(&[EAT_IMAGE]);
    assert!(cluster.get(CONTROLLER)["metadata"]["labels"][LABEL].is_null());

    cluster.kubectl(&format!("delete {CONTROLLER}"));
    cluster.k3d(UP).ok();
    just_before("/sandboxwarmpools/", format!("label swp python-ecores -n agent-sandbox --overwrite {LABEL}=Helm"));
    run(&mut proxy.command(&cluster, "sandbox down -o json"))
        .ok()
        .lists("kept", &["foreign-object SandboxWarmPool", "in-use SandboxTemplate"]);
    assert!(cluster.has("swp python-ecores -n agent-sandbox"));
}
