//! Programs that hang. Each would sleep for ten minutes, far longer than a test waits to see it gone.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::{k3d::*, *};

/// `command` makes the command with some more arguments.
#[track_caller]
fn ends_by_timeout_and_by_signal(home: &Cluster, program: &str, command: impl Fn(&str) -> Command) {
    let timed = Background::start(&mut command("--timeout 5s"));
    let still_hangs = await_hung(home);
    eventually("the program's end after the timeout", || !still_hangs());
    timed.finish().exits(1).says(&[&format!("{program} did not finish within 5s")]);

    let mut signalled = Background::start(&mut command("--timeout 9m"));
    let still_hangs = await_hung(home);
    signalled.signal(Signal::SIGTERM);
    eventually("the program's end after the signal", || !still_hangs());
    assert_ne!(signalled.finish().code, Some(0));
}

#[test]
fn k3d_gets_the_deadline() {
    std::thread::scope(|scope| {
        for (verb, line, exists) in [
            ("list", "up", false),
            ("list", "down", false),
            ("create", "up", false),
            ("get", "sandbox status", true),
            ("import", "image import images.tar", true),
            ("stop", "stop", true),
            ("delete", "down", true),
        ] {
            scope.spawn(move || {
                let home = Cluster::planned();
                let k3d = K3d::new(&home);
                archive(&home, "images.tar", json!(["example.com/a:1"]));
                if exists {
                    home.write("list", listed_as_ours(1));
                }
                home.write(&format!("hang-{verb}"), "");
                ends_by_timeout_and_by_signal(&home, "k3d", |more| k3d.command(&format!("{line} {more}")));
            });
        }
    });
}

#[test]
fn nvidia_smi_gets_the_deadline() {
    let home = Cluster::planned();
    script(&home.path("tools/bin/nvidia-smi"), HANG);
    for line in ["up --driver local", "doctor"] {
        ends_by_timeout_and_by_signal(&home, "nvidia-smi", |more| {
            let mut command = home.command(&format!("{line} {more}"));
            command.env("K3D_GPU_TOOLS", home.path("tools")).env("K3D_GPU_VENDORS", "auto");
            command
        });
    }
}

#[test]
fn a_hung_k3d_does_not_block_a_local_cluster_and_ctr_gets_the_deadline() {
    let cluster = Cluster::planned();
    let command = |line: &str| {
        let mut command = cluster.command(line);
        command.env("K3D_GPU_TOOLS", cluster.path("tools"));
        command
    };
    script(&cluster.path("tools/bin/k3d"), HANG);
    run(&mut command("up --driver local --offline")).ok();
    assert!(!await_hung(&cluster)());

    archive(&cluster, "images.tar", json!(["example.com/a:1"]));
    script(&cluster.path("tools/bin/ctr"), &format!("[ $1 != --version ] || exit; {HANG}"));
    ends_by_timeout_and_by_signal(&cluster, "ctr", |more| command(&format!("image import images.tar {more}")));
}

#[test]
fn a_credential_plugin_gets_the_deadline() {
    let home = Cluster::planned();
    script(&home.path("login"), "exec sleep 600");
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "interactiveMode": "Never"});
    let kubeconfig = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
    });
    home.write("config", kubeconfig.to_string());
    // The plugin has this run's stderr, so this returns only once it has been ended too.
    let ran = home.k3d("sandbox owner --kubeconfig config --timeout 1s");
    ran.exits(1).says(&["credential plugin", "did not finish within 1s"]);
}
