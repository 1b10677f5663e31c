//! Others act while k3d-gpu does.

use std::time::Duration;

use http::Method;

use crate::support::{fixtures::*, proxy::*, *};

const UP: &str = "sandbox up --no-wait --controller upstream";

#[test]
fn no_sandbox_that_was_created_during_down_is_lost() {
    let cluster = Cluster::for_many_installs();
    // Namespaces that are not ours stay, which spares each round the seconds that deleting them takes.
    cluster.apply(&[namespace("agent-sandbox"), namespace(SYSTEM)]);
    let (api, mut random, mut outcomes) = (cluster.api(), fastrand::Rng::with_seed(7), [0, 0]);
    let mut span = Duration::from_secs(1);
    for round in 0..if full() { 100 } else { 12 } {
        cluster.k3d(UP).ok();
        let path = format!("/apis/agents.x-k8s.io/v1beta1/namespaces/default/sandboxes/round-{round}");
        let (began, down) = (std::time::Instant::now(), Background::start(&mut cluster.command("sandbox down")));
        // The first round comes too late, and so measures how long a whole run takes.
        let down = if round == 0 { Err(down.finish()) } else { Ok(down) };
        std::thread::sleep(if round < 2 { Duration::ZERO } else { span.mul_f64(random.f64() * 0.7) });
        let theirs = sandbox("default", &format!("round-{round}"));
        let created = block_on(api.send(
            Method::PATCH,
            &format!("{path}?fieldManager=them"),
            "application/apply-patch+yaml",
            Some(&theirs),
        ))
        .is_ok();
        down.map_or_else(|ran| ran, Background::finish).ok();
        span = if round == 0 { began.elapsed() } else { span };
        outcomes[usize::from(created)] += 1;
        if created {
            cluster.request(Method::DELETE, &path, None).unwrap_or_else(|lost| panic!("round {round}: {lost}"));
        }
    }
    println!("denied {}, created and kept {}", outcomes[0], outcomes[1]);
    assert!(outcomes[0] > 0 && outcomes[1] > 0, "{outcomes:?}");
}

#[test]
fn runs_at_once_end_in_one_whole_state() {
    let cluster = Cluster::for_many_installs();
    for commands in [[UP, UP, UP], [UP, "sandbox down", UP], ["sandbox down", UP, "sandbox down"], ["sandbox down"; 3]]
    {
        for run in commands.map(|command| Background::start(&mut cluster.command(command))) {
            run.finish().ok();
        }
        let missing = cluster.k3d(&format!("{UP} --dry-run -o json")).ok().entries("changes").len();
        assert!(
            matches!((missing, remains(&cluster).len()), (0, 10) | (16, 0)),
            "{commands:?}: {:#?}",
            remains(&cluster)
        );
    }
}

#[test]
fn a_rivals_create_or_change_between_our_read_and_our_write_wins() {
    let cluster = Cluster::for_many_installs();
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
