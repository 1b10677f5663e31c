//! Several users of k3d-gpu on one cluster.

use crate::support::{fixtures::*, internet::*, *};

const ANN: u32 = 40_001;
const BOB: u32 = 40_002;

#[test]
fn one_projects_pool_and_key_are_not_replaced_by_anothers() {
    on_own_machine(|cluster| {
        let site = Site::start(cluster, PUBLIC, 80);
        cluster.k3d("up --driver local").ok();
        let up = |user: u32, flags: &str| {
            run(cluster.command_of(user, &format!("sandbox up {flags}")).env("OPENAI_API_KEY", format!("key-{user}")))
        };
        let file = |folder: &str, more: &str| {
            let model = format!("{{url: 'http://llm.example.com/{folder}', keyFrom: OPENAI_API_KEY}}");
            cluster.write(&format!("{folder}/p.yaml"), format!("pools: {{agent: {{model: {model}}}, {more}}}"));
        };
        file("shop", "spare: {replicas: 0}");
        file("blog", "");
        up(ANN, "-f shop/p.yaml").ok();
        let kept = run(&mut cluster.command_of(ANN, "sandbox run --pool agent --keep")).ok().stdout.trim().to_owned();
        let ask = || cluster.k3d(&format!("sandbox exec {kept} -- sh -c 'curl -sS $OPENAI_BASE_URL/models'")).ok();

        let objects = || cluster.kubectl("get secret,networkpolicy,sandboxtemplate -n agent-sandbox -o json");
        let before = objects();
        up(BOB, "-f blog/p.yaml -o json")
            .exits(1)
            .lists("problems", &["other-project SandboxWarmPool agent"])
            .says(&["project shop"]);
        assert_eq!(objects(), before);
        ask().says(&["list"]);

        file("shop", "");
        up(ANN, "-f shop/p.yaml").ok().says(&["also has pool spare", "sandbox down --pool spare"]);
        let listed = cluster.k3d("sandbox pools -o json").ok().json()["pools"][0].take();
        assert_eq!([&listed["project"], &listed["user"]], ["shop", "user 40001"]);

        // Not even the same URL lets a sandbox spend the key of the project that took its pool over.
        cluster.write("blog/p.yaml", std::fs::read(cluster.path("shop/p.yaml")).unwrap());
        up(BOB, "-f blog/p.yaml --force").ok();
        ask().says(&["got its present model after this sandbox was made"]);
        assert_eq!(site.requests(), "GET /shop/models Bearer key-40001\n");
        cluster.shell_in("agent", "curl -sS $OPENAI_BASE_URL/models");
        assert!(site.requests().ends_with("Bearer key-40002\n"));

        up(ANN, "--no-wait --remote http://llm.example.com/v1").ok();
        for flags in ["--remote http://other.example.com/v1", "--remote http://llm.example.com/v1", "--no-remote"] {
            up(BOB, &format!("{flags} -o json")).exits(1).lists("problems", &["other-user"]).says(&["user 40001"]);
        }
        up(BOB, "--no-wait --replicas 2").ok();
        let down = run(&mut cluster.command_of(BOB, "sandbox down --pool python-ecores -o json"));
        down.ok().lists("kept", &["other-user Secret k3d-gpu-pool-python-ecores"]);
        up(BOB, "--no-wait --no-remote --force").ok();
    });
}

#[test]
fn down_keeps_runs_in_progress_and_what_is_another_users() {
    let cluster = SharedCluster::empty();
    let k3d = |user: u32, line: &str| run(&mut cluster.command_of(user, line));
    cluster.write("ann.yaml", "pools: {ann: {replicas: 0}, idle: {replicas: 0}}");
    k3d(ANN, "sandbox up -f ann.yaml").ok();
    cluster.write("bob.yaml", "pools: {busy: {replicas: 0}, lent: {replicas: 0}, spare: {replicas: 0}}");
    k3d(BOB, "sandbox up -f bob.yaml").ok();
    k3d(ANN, "sandbox run --pool lent --keep --name hers --ttl 1h -- touch state").ok();
    k3d(BOB, "sandbox run --pool ann --keep --name his").ok();
    cluster.apply(&[claim(PROFILE, "of-sdk", "ann")]);
    let mut job = cluster.command_of(BOB, "sandbox run --pool busy -- sh -c 'echo began; cat'");
    let mut job = Background::start(job.stdin(std::process::Stdio::piped()));
    assert_eq!(job.first_line(), "began");

    for (pool, kept) in [
        ("idle", "other-user SandboxWarmPool idle"),
        ("lent", "other-user SandboxClaim hers"),
        ("busy", "run-in-progress SandboxClaim sb-"),
    ] {
        let down = k3d(BOB, &format!("sandbox down --pool {pool} -o json")).ok().lists("kept", &[kept]);
        assert_eq!(down.entries("changes"), [""; 0]);
    }
    let down = k3d(BOB, "sandbox down -o json").ok().says(&["user 40001 keeps this sandbox", "--force"]).lists(
        "kept",
        &[
            "other-user NetworkPolicy k3d-gpu-pool-ann",
            "in-use SandboxWarmPool lent",
            "in-use NetworkPolicy k3d-gpu-pool-busy",
            "in-use Deployment",
        ],
    );
    let mut deleted = down.entries("changes");
    deleted.retain(|it| !it.contains(" Sandbox ") && !it.contains(" Pod "));
    deleted.sort();
    let expected =
        ["NetworkPolicy k3d-gpu-pool-spare", "SandboxClaim his", "SandboxTemplate spare", "SandboxWarmPool spare"];
    assert_eq!(deleted, expected.map(|it| format!("deleted {it}")));
    k3d(ANN, "sandbox exec hers -- test -e state").ok();
    drop(job.child().stdin.take());
    job.finish().ok();

    k3d(BOB, "sandbox down --force --strict").ok();
    assert_nothing_remains(&cluster);
}
