//! `e2b`, driven by E2B's own SDKs. Most of the programs are in `support/e2b_program.py`.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use nix::sys::signal::Signal;

use crate::{
    images,
    support::{debian::DEBIAN, fixtures::*, *},
};

/// `python` names a virtual environment of `scripts/setup`, and `line` a file in `support` with its argument.
fn under_e2b(cluster: &Cluster, flags: &str, python: &str, line: &str) -> Command {
    let (file, argument) = line.split_once(' ').unwrap();
    let mut command = cluster.command(&format!("e2b {flags} --"));
    command.arg(tools().join(python).join("bin/python")).arg(repository().join("tests/suite/support").join(file));
    command.arg(argument).env("KUBECONFIG", cluster.folder().kubeconfig());
    command
}

#[track_caller]
fn run_program(cluster: &Cluster, flags: &str, name: &str) {
    run(&mut under_e2b(cluster, flags, "e2b", &format!("e2b_program.py {name}"))).ok();
}

fn claims(cluster: &Cluster) -> usize {
    cluster.list("sandboxclaim -A").len()
}

#[test]
fn commands_terminals_and_files_work_and_the_sandboxes_go_with_the_program() {
    let cluster = SharedCluster::with_controller();
    cluster.up_pools("p.yaml", json!({"only": {"disk": "100Mi"}}), "").ok();
    for name in ["commands", "files"] {
        run_program(&cluster, "", name);
        assert_eq!(claims(&cluster), 0);
    }
}

#[test]
fn a_program_gets_only_its_own_sandboxes_and_is_told_what_cannot_be_done() {
    let cluster = SharedCluster::with_sandboxes("");
    cluster.up_pools("p.yaml", json!({"theirs": {"replicas": 0, "cpu": "200m"}}), "").ok();
    let marks = r#"k3d-gpu.io/applied-by=bob 'k3d-gpu.io/network={"hostPorts":[1]}'"#;
    cluster.kubectl(&format!("annotate --overwrite sandboxwarmpool theirs -n {PROFILE} {marks}"));
    cluster.apply(&[pool(PROFILE, "foreign", "python-ecores", 0)]);
    cluster.keep();
    run_program(&cluster, "", "sandboxes");
    assert_eq!(claims(&cluster), 1);
    run(&mut under_e2b(&cluster, "--pool theirs", "e2b", "e2b_frameworks.py deepagents")).ok();
}

#[test]
fn the_code_interpreter_keeps_its_variables_and_gives_results_errors_and_pictures() {
    let cluster = SharedCluster::with_controller();
    cluster.write("p.yaml", "pools: {data: {packages: [matplotlib, pandas]}}");
    let mut up = cluster.command("sandbox up -f p.yaml");
    run(up.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", tools().join("wheels"))).ok();
    run_program(&cluster, "--pool data", "code");
}

#[test]
fn root_works_where_the_pool_has_it_and_any_image_with_bash_has_the_home() {
    let cluster = SharedCluster::with_controller();
    debian::import(&cluster, json!({}));
    images::import(&cluster, "example.com/bare:1", images::SHELL_ALONE);
    let debian = json!({"image": DEBIAN, "workdir": "/srv/task", "env": {"PATH": "/opt/tool/bin:/usr/bin:/bin"}});
    let pools = json!({"root": {"user": "root"}, "debian": debian, "bare": {"image": "example.com/bare:1"}});
    let small = json!({"replicas": 0, "cpuRequest": "100m"});
    cluster.up_pools("p.yaml", merged(pools, json!({"root": small, "debian": small, "bare": small})), "").ok();
    run_program(&cluster, "", "images");

    // There a volume stands in for the folder that a local node makes.
    cluster.disguise();
    cluster.k3d("sandbox up -f p.yaml").ok();
    assert_eq!(cluster.shell_in("debian", "touch /home/user/a; grep -c ' /home/user ' /proc/mounts"), "1\n");
}

#[test]
fn an_older_sdk_and_javascripts_work_on_any_cluster() {
    let cluster = SharedCluster::with_controller();
    cluster.disguise();
    cluster.sandbox_up("");
    run_program(&cluster, "", "any_cluster");
    run(&mut under_e2b(&cluster, "", "older-e2b", "e2b_frameworks.py openai_agents")).ok();
    let mut node = cluster.command("e2b -- node");
    node.arg(repository().join("tests/suite/support/e2b_program.js"))
        .env("NODE_PATH", tools().join("node/node_modules"));
    assert_eq!(run(&mut node).ok().stdout, "done\n");
}

#[test]
fn it_passes_on_signals_and_the_exit_code_and_keeps_its_key_to_its_user() {
    let cluster = SharedCluster::with_controller();
    cluster.k3d("e2b -- touch ran").exits(1).says(&["has no pool", "sandbox up"]);
    cluster.sandbox_up("");
    cluster.k3d("e2b --pool absent -- touch ran").exits(1).says(&["no pool absent"]);
    assert!(!cluster.path("ran").exists());
    cluster.k3d("e2b -- sh -c 'exit 3'").exits(3);
    cluster.k3d("e2b -- absent").exits(127).says(&["cannot run absent"]);

    // The proxy is a port that nothing listens on, so the SDK must not use it.
    let mut waiting = under_e2b(&cluster, "", "e2b", "e2b_program.py wait");
    waiting.env("http_proxy", "http://127.0.0.1:1").env("E2B_DEBUG", "true");
    for (signal, code) in [(Signal::SIGINT, 7), (Signal::SIGTERM, 143)] {
        let mut program = Background::start(&mut waiting);
        let name: String = serde_json::from_str(&program.first_line()).unwrap();
        cluster.k3d("sandbox ls").ok().says(&[&name, "e2b by root"]);
        cluster.k3d("sandbox down --dry-run").ok().says(&["in progress"]);
        program.signal(signal);
        program.finish().exits(code);
        assert_eq!(claims(&cluster), 0);
    }

    // The kernel lets no Ctrl-Z stop a process group that no shell could continue.
    let mut program = Background::start(waiting.process_group(0));
    let name: String = serde_json::from_str(&program.first_line()).unwrap();
    program.signal(Signal::SIGTSTP);
    let status = format!("/proc/{}/status", program.child().id());
    eventually("its stop", || fs::read_to_string(&status).unwrap().contains("stopped"));
    let claim = cluster.get(&format!("sandboxclaim {name} -n {PROFILE}"));
    let expiry: jiff::Timestamp = text(&claim["spec"]["lifecycle"]["shutdownTime"]).parse().unwrap();
    program.signal(Signal::SIGCONT);
    program.signal(Signal::SIGINT);
    program.finish().exits(7);
    assert!(expiry.duration_since(jiff::Timestamp::now()).as_mins() > 50, "{expiry}");

    let file = cluster.write("e2b.env", "");
    let mut server = cluster.command("e2b");
    let mut server = Background::with_own_streams(server.stdout(fs::File::create(&file).unwrap()));
    eventually("the variables", || fs::read_to_string(&file).unwrap().lines().count() == 4);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    let create = r#". ./e2b.env; "$0" -c 'import e2b; e2b.Sandbox.create()'"#;
    run(cluster.tool("sh", "-ec").arg(create).arg(tools().join("e2b/bin/python"))).ok();
    let other = cluster.k3d("e2b -- printenv E2B_API_KEY").ok().stdout;
    assert!(other.starts_with("e2b_") && !fs::read_to_string(&file).unwrap().contains(other.trim()));
    assert_eq!(claims(&cluster), 1);
    server.signal(Signal::SIGTERM);
    server.finish().ok();
    assert_eq!(claims(&cluster), 0);
}
