//! `sandbox status`, and that every fix works where it is printed.

use std::process::Command;

use crate::support::{fixtures::*, *};

fn fix_of(report: &Value, row: &str) -> Value {
    items(&report["checks"]).iter().find(|check| text(&check["name"]).starts_with(row)).unwrap()["fix"].clone()
}

/// With nothing in the surroundings that names the cluster.
fn bare(cluster: &Cluster, line: &str) -> Command {
    let mut command = cluster.command(line);
    command.env_remove("K3D_GPU_CLUSTER");
    command
}

#[test]
fn beside_anothers_controller_every_fix_works() {
    let cluster = SharedCluster::empty();
    install_eat(&cluster);
    let failure = cluster.k3d("sandbox run -- true").exits(125).stderr;
    cluster.paste(&cluster.command(""), failure.split('`').nth(1).unwrap()).ok();

    cluster.kubectl("delete sandboxtemplate python-ecores -n agent-sandbox");
    let report = cluster.k3d("sandbox status -o json").exits(1).json();
    cluster.paste(&cluster.command(""), text(&fix_of(&report, "SandboxWarmPool"))).ok();
    cluster.k3d("sandbox status").ok();

    // No `up` can mend another's controller.
    cluster.kubectl(&format!("scale {CONTROLLER} --replicas 0"));
    cluster.kubectl("delete sandboxtemplate python-ecores -n agent-sandbox");
    assert!(fix_of(&cluster.k3d("sandbox status -o json").exits(1).json(), "SandboxWarmPool").is_null());
}

#[test]
fn a_fix_acts_on_the_cluster_that_the_flags_named() {
    let cluster = SharedCluster::empty();
    cluster.write("my config", cluster.k3d("kubeconfig").ok().stdout);
    let status = |flags: &str| run(&mut bare(&cluster, &format!("sandbox status -o json {flags}"))).exits(1).json();
    let fix = fix_of(&status("--kubeconfig 'my config'"), "controller");
    cluster.paste(&bare(&cluster, ""), text(&fix)).ok();

    cluster.kubectl(&format!("scale {CONTROLLER} --replicas 0"));
    let report = status(&format!("--cluster {}", cluster.name));
    cluster.paste(&bare(&cluster, ""), text(&fix_of(&report, "Deployment"))).ok().says(&["0 desired"]);
    cluster.paste(&bare(&cluster, ""), text(&report["problems"][0]["evidence"]).split('`').nth(1).unwrap()).ok();
    assert_eq!(cluster.get(CONTROLLER)["spec"]["replicas"], 1);
}

#[test]
fn status_passes_while_the_pool_refills_and_fails_when_that_is_stuck() {
    let cluster = SharedCluster::with_controller();
    // The next sandbox has room only once the last one has ended.
    let cores: u32 = text(&cluster.node()["status"]["allocatable"]["cpu"]).parse().unwrap();
    cluster.k3d(&format!("sandbox up --cpu {}m --memory 300Mi", cores * 600)).ok();
    for _ in 0..3 {
        cluster.k3d("sandbox run -- true").ok();
        cluster.k3d("sandbox status").ok();
    }

    cluster.keep();
    let report = cluster.await_failing_status("Insufficient cpu");
    let fix = fix_of(&report, "SandboxWarmPool");
    assert!(text(&fix).contains("--cpu "), "{fix}");
    cluster.paste(&cluster.command(""), text(&fix)).ok();
    cluster.k3d("sandbox pools").ok().says(&["memory 300Mi"]);

    cluster.kubectl("create quota none --hard pods=0 -n agent-sandbox");
    eventually("the quota", || cluster.get("quota none -n agent-sandbox")["status"]["hard"].is_object());
    cluster.k3d("sandbox run -- true").ok();
    cluster.await_failing_status("exceeded quota");
}
