//! Efficiency cores, GPUs and `doctor`.

use std::fs;

use crate::support::{fixtures::*, *};

#[test]
fn doctor_reports_the_efficiency_cores_or_that_they_are_unknown() {
    let home = Cluster::planned();
    let report = || home.k3d("doctor -o json");
    assert!(report().says(&["--efficient-cpus"]).json()["host"]["efficiencyCpus"].is_null());
    home.write("sysroot/sys/devices/system/cpu/online", "0-3");
    home.write("sysroot/sys/devices/cpu_atom/cpus", "2-3");
    assert_eq!(report().json()["host"]["efficiencyCpus"], "2-3");
}

#[test]
fn no_word_in_a_variable_hides_hardware_in_silence() {
    let home = Cluster::planned();
    script(&home.path("tools/bin/nvidia-smi"), "echo 'Made-up GPU, 8000 MiB, 580.1'");
    let with = |line: &str, name: &str, value: &str| {
        run(home.command(line).env("K3D_GPU_TOOLS", home.path("tools")).env(format!("K3D_GPU_{name}"), value))
    };
    for (name, value, complaint) in [
        ("VENDORS", "nvida", "\"nvida\""),
        ("VENDORS", "intel", "\"intel\""),
        ("VENDORS", "auto,-nvida", "\"-nvida\""),
        ("VENDORS", "nvidia hybrid", "\"nvidia hybrid\""),
        ("VENDORS", "nvidia,-nvidia", "both nvidia and -nvidia"),
        ("VENDORS", "none,auto", "both none and auto"),
        ("BALLOONS", "extern", "k3s or external"),
        ("MERGE_KUBECONFIG", "true", "0 or 1"),
    ] {
        for line in ["doctor", "up"] {
            with(line, name, value).exits(2).says(&[name, complaint]);
        }
    }
    assert!(!home.path("state").exists());
    for vendors in ["-hybrid", ",", "auto", "hybrid, nvidia"] {
        assert_eq!(with("doctor -o json", "VENDORS", vendors).json()["host"]["gpus"][0]["name"], "Made-up GPU");
    }
    with("doctor", "VENDORS", "hybrid").says(&["none, as K3D_GPU_VENDORS turns them off"]);
}

#[test]
fn a_sandbox_stays_on_the_efficiency_core_and_status_catches_one_that_does_not() {
    let cluster = Cluster::with_sandboxes("");
    // As on a node that could pin in its last life.
    cluster.kubectl("annotate node --all k3d-gpu.io/efficient-cpus=1");
    cluster.k3d("up").ok().says(&["is updated"]);
    cluster.k3d("sandbox status").ok().says(&["none on this cluster's nodes"]);
    cluster.k3d("up --efficient-cpus 1").ok().says(&["is updated"]);
    cluster.k3d("sandbox status").exits(1).says(&["the efficiency cores are 1", "--cores any"]);

    cluster.k3d("sandbox up --cpu 200m --verbose").ok().says(&["on CPUs 1"]);
    let escape = "sandbox run -- python3 -c 'import os; os.sched_setaffinity(0, range(64)); print(os.sched_getaffinity(0), os.sched_getaffinity(1))'";
    assert_eq!(cluster.k3d(escape).ok().stdout, "{1} {1}\n");
    cluster.k3d("up").ok().says(&["already up"]);
    cluster.k3d("sandbox up --cpu 200m --cores any").ok();
    assert!(cluster.k3d(escape).ok().stdout.starts_with("{0, 1"));
}

#[test]
fn the_gpu_pool_needs_a_gpu_and_only_its_sandboxes_get_the_drivers_files() {
    let cluster = Cluster::up();
    refused(&cluster, "sandbox up --gpu").lists("problems", &["no-gpu"]);
    cluster.k3d("test").exits(1).says(&["nvidia.com/gpu"]);

    // A made-up driver: the device is another name for /dev/zero.
    script(&cluster.path("bin/nvidia-smi"), "echo 'Made-up GPU, 8000 MiB, 580.1'");
    cluster.write("sysroot/usr/lib64/libcuda.so.1", "library\n");
    fs::create_dir_all(cluster.path("sysroot/dev")).unwrap();
    run(&mut cluster.tool("mknod", "sysroot/dev/nvidia0 c 1 5")).ok();
    let with_gpu = |line: &str| {
        let path = format!("{}:{}", cluster.path("bin").display(), std::env::var("PATH").unwrap());
        run(cluster.command(line).env("PATH", path).env("K3D_GPU_VENDORS", "auto"))
    };
    assert_eq!(
        with_gpu("doctor -o json").ok().json()["host"]["gpus"],
        json!([{"name": "Made-up GPU", "memoryMib": 8000, "driver": "580.1"}])
    );
    cluster.folder().init().unwrap().signal(nix::sys::signal::Signal::SIGKILL);
    eventually("the cluster's end", || cluster.folder().init().is_none());
    with_gpu("up").ok();
    cluster.k3d("test").ok().says(&["Made-up GPU"]);

    cluster.k3d("sandbox up --gpu --cpu 200m --replicas 2").ok();
    assert_eq!(cluster.get("swp python-gpu -n agent-sandbox")["status"]["readyReplicas"], 1);
    let look = "-- sh -c 'head -c 1 /dev/nvidia0 >/dev/null && cat $LD_LIBRARY_PATH/libcuda.so.1'";
    for run in [0; 2].map(|_| Background::start(&mut cluster.command(&format!("sandbox run --gpu {look}")))) {
        assert_eq!(run.finish().ok().stdout, "library\n");
    }
    cluster.k3d(&format!("sandbox run {look}")).exits(1).says(&["No such file"]);

    script(
        &cluster.path("bin/nvidia-smi"),
        "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18",
    );
    with_gpu("doctor").exits(1).says(&["version mismatch", "fix:"]);
    cluster.k3d("sandbox down --strict").ok();
}
