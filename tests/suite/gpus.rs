//! GPUs on a local cluster, with a made-up driver: its devices are other names for /dev/zero and its like.

use std::{collections::BTreeSet, fs, os::unix::fs::FileTypeExt};

use crate::support::*;

struct Machine(Cluster);

impl Machine {
    fn with_two_gpus(smi: &str) -> Self {
        let cluster = Cluster::planned();
        script(&cluster.path(smi), "echo 'Made-up GPU, 8000 MiB, 580.1'; echo 'Made-up GPU, 8000 MiB, 580.1'");
        fs::create_dir_all(cluster.path("sysroot/dev")).unwrap();
        Self(cluster)
    }

    /// The cards' minor numbers have a gap, as they do in a container.
    fn with_cards() -> Self {
        let machine = Self::with_two_gpus("tools/bin/nvidia-smi");
        for (name, minor) in [("nvidia0", 5), ("nvidia3", 9), ("nvidiactl", 3)] {
            machine.device(name, minor);
        }
        machine
    }

    fn device(&self, name: &str, minor: u32) {
        run(&mut self.0.tool("mknod", &format!("sysroot/dev/{name} c 1 {minor}"))).ok();
    }

    fn up(&self) -> Ran {
        self.up_with("")
    }

    fn up_with(&self, flags: &str) -> Ran {
        let mut up = self.0.command(&format!("up --driver local --offline {flags}"));
        run(up.env("K3D_GPU_TOOLS", self.0.path("tools")).env("K3D_GPU_VENDORS", "auto")).ok()
    }

    fn keep(&self) -> String {
        self.0.k3d("sandbox run --gpu --keep").ok().stdout.trim().into()
    }

    fn shell(&self, sandbox: &str, line: &str) -> String {
        self.0.k3d(&format!("sandbox exec {sandbox} -- sh -c '{line}'")).ok().stdout
    }
}

#[test]
fn each_gpu_sandbox_has_its_own_card_alone() {
    let machine = Machine::with_cards();
    let cluster = &machine.0;
    script(
        &cluster.path("tools/bin/nvidia-modprobe"),
        r#"[ "$*" = "-u -c=0" ] && mknod "$HOME/sysroot/dev/nvidia-uvm" c 1 7"#,
    );
    machine.up();
    cluster.k3d("sandbox up --gpu --cpu 100m --replicas 2").ok();
    let devices = |sandbox: &str| machine.shell(sandbox, "cd /dev && echo nvidia*");
    let (first, second) = (machine.keep(), machine.keep());
    assert_eq!(
        BTreeSet::from([devices(&first), devices(&second)]),
        ["nvidia-uvm nvidia0 nvidiactl\n", "nvidia-uvm nvidia3 nvidiactl\n"].map(String::from).into()
    );

    // A container that starts again keeps its card, and a card that is given back goes to the next sandbox.
    let (of_first, of_second) = (devices(&first), devices(&second));
    machine.shell(&second, "(sleep 1; kill 1) >/dev/null 2>&1 &");
    let pod = format!("pod {} -n agent-sandbox", cluster.pod_of(&second));
    eventually("the restart", || cluster.get(&pod)["status"]["containerStatuses"][0]["restartCount"] == 1);
    cluster.await_ready(&pod);
    assert_eq!(devices(&second), of_second);
    cluster.k3d(&format!("sandbox rm {first}")).ok();
    assert_eq!(devices(&machine.keep()), of_first);

    assert_eq!(cluster.k3d("sandbox run -- sh -c 'echo /dev/nvidia*'").ok().stdout, "/dev/nvidia*\n");
    let load = "import ctypes; [ctypes.CDLL(name) for name in (\"libpthread.so.0\", \"libdl.so.2\", \"librt.so.1\")]";
    cluster.k3d(&format!("sandbox exec {second} -- python3 -c '{load}'")).ok();
}

/// What a pod of class `nvidia` prints, whose image or manifest has variables of its own.
fn seen_by_pod(cluster: &Cluster, gpus: u8, line: &str) -> String {
    let variables = [("LD_LIBRARY_PATH", "/usr/local/cuda/lib64"), ("NVIDIA_VISIBLE_DEVICES", "all")];
    let container = json!({
        "name": "own", "image": fixtures::PAUSE, "command": ["sh", "-c", line], "resources": {"limits": {"nvidia.com/gpu": gpus}},
        "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
    });
    let spec = json!({"runtimeClassName": "nvidia", "restartPolicy": "Never", "containers": [container]});
    let name = format!("with-{gpus}");
    cluster.apply(&[fixtures::merged(fixtures::pod("default", &name), json!({"spec": spec}))]);
    eventually("the pod's end", || cluster.get(&format!("pod {name}"))["status"]["phase"] == "Succeeded");
    cluster.kubectl(&format!("logs {name}"))
}

#[test]
fn a_pod_finds_the_driver_gets_no_card_in_mig_mode_and_none_unasked() {
    let machine = Machine::with_cards();
    let cluster = &machine.0;
    let smi = r"case $1 in *mig.mode*) printf 'Enabled\n[N/A]\n' ;; *) printf 'A100, 1 MiB, 580.1\nT4, 1 MiB, 580.1\n' ;; esac";
    script(&cluster.path("tools/bin/nvidia-smi"), smi);
    machine.up().says(&["GPU 0 is in MIG mode"]);
    assert_eq!(cluster.node()["status"]["allocatable"]["nvidia.com/gpu"], "1");
    assert_eq!(seen_by_pod(cluster, 0, "echo /dev/nvidia*"), "/dev/nvidia*\n");
    assert_eq!(
        seen_by_pod(cluster, 1, "echo /dev/nvidia[0-9] $LD_LIBRARY_PATH"),
        "/dev/nvidia3 /usr/local/cuda/lib64:/usr/local/nvidia/lib64\n"
    );
}

#[test]
fn four_sandboxes_share_one_gpu() {
    let machine = Machine::with_cards();
    let cluster = &machine.0;
    cluster.k3d("up --driver local --gpu-share 4 -o json").exits(1).lists("problems", &["no-gpu"]);
    script(&cluster.path("tools/bin/nvidia-smi"), "echo 'Made-up GPU, 8000 MiB, 580.1'");
    fs::remove_file(cluster.path("sysroot/dev/nvidia3")).unwrap();
    machine.up();
    let pools = json!({"shared": {"gpu": true, "replicas": 4}});
    cluster.up_pools("p.yaml", pools, "").ok().says(&["1 of 1 ready", "--gpu-share"]);
    machine.up_with("--gpu-share 4");
    machine.up();
    cluster.k3d("sandbox up -f p.yaml").ok().says(&["4 of 4 ready"]);
    // The trial of a change needs no share of its own.
    cluster.up_pools("p.yaml", json!({"shared": {"gpu": true, "replicas": 4, "memory": "300Mi"}}), "").ok();
    let kept = [(); 4].map(|()| cluster.keep());
    for sandbox in &kept {
        assert_eq!(machine.shell(sandbox, "head -c 0 /dev/nvidia0 && echo /dev/nvidia[0-9]"), "/dev/nvidia0\n");
    }
    cluster.k3d("sandbox run --wait 5s -- true").exits(125).says(&["Insufficient nvidia.com/gpu"]);
    machine.up_with("--gpu-share 1");
    assert_eq!(cluster.node()["status"]["allocatable"]["nvidia.com/gpu"], "1");
}

#[test]
fn gpus_are_withdrawn_while_their_driver_fails() {
    let machine = Machine::with_cards();
    let cluster = &machine.0;
    let smi = "echo 'Made-up GPU, 8000 MiB, 580.1'; echo 'Made-up GPU, 8000 MiB, 580.1'";
    let broken = cluster.path("broken");
    let fault = format!("[ ! -e {} ] || {{ echo 'Driver/library version mismatch'; exit 18; }}", broken.display());
    script(&cluster.path("tools/bin/nvidia-smi"), &format!("{fault}\n{smi}"));
    machine.up();
    cluster.k3d("sandbox up --gpu --cpu 100m").ok();
    let kept = machine.keep();
    let await_offer = |count: &str| {
        eventually(&format!("{count} GPUs"), || cluster.node()["status"]["allocatable"]["nvidia.com/gpu"] == count);
    };
    fs::write(&broken, "").unwrap();
    await_offer("0");
    cluster.k3d("sandbox status").says(&["GPUs are withdrawn", "Driver/library version mismatch"]);
    assert_eq!(machine.shell(&kept, "echo runs on"), "runs on\n");
    fs::remove_file(&broken).unwrap();
    await_offer("2");
    assert!(!cluster.k3d("sandbox status").ok().all().contains("withdrawn"));

    fs::write(&broken, "").unwrap();
    machine.up().says(&["no GPU is offered"]);
    await_offer("0");
    fs::remove_file(&broken).unwrap();
    machine.up();
    await_offer("2");
}

#[test]
fn the_toolkit_is_told_each_sandboxs_card() {
    let machine = Machine::with_cards();
    let cluster = &machine.0;
    cluster.write("sysroot/proc/devices", "Character devices:\n195 nvidia\n  1 nvidia-uvm\n");
    script(&cluster.path("tools/bin/nvidia-container-runtime"), r#"exec runc "$@""#);
    machine.up();
    assert!(cluster.path("sysroot/dev/nvidia-uvm").metadata().unwrap().file_type().is_char_device());
    cluster.k3d("sandbox up --gpu --cpu 100m --replicas 2").ok();
    let told = [machine.keep(), machine.keep()]
        .map(|sandbox| machine.shell(&sandbox, "{ env; strings /proc/1/environ; } | grep VISIBLE | uniq"));
    assert_eq!(
        BTreeSet::from(told),
        ["NVIDIA_VISIBLE_DEVICES=0\n", "NVIDIA_VISIBLE_DEVICES=1\n"].map(String::from).into()
    );
    assert_eq!(seen_by_pod(cluster, 0, "echo $NVIDIA_VISIBLE_DEVICES"), "void\n");
}

#[test]
fn wsl2_has_its_driver_in_places_of_its_own() {
    let machine = Machine::with_two_gpus("sysroot/usr/lib/wsl/lib/nvidia-smi");
    let cluster = &machine.0;
    machine.device("dxg", 5);
    cluster.write("sysroot/usr/lib/wsl/lib/libcuda.so.1", "library\n");
    cluster.write("sysroot/usr/lib/wsl/drivers/nv_dispi.inf/libcuda.so.1.1", "driver\n");
    assert!(!machine.up().stderr.contains("warning"));
    cluster.k3d("test").ok().says(&["Made-up GPU"]);
    cluster.k3d("sandbox up --gpu --cpu 100m").ok();
    let look = "head -c 0 /dev/dxg && cat $LD_LIBRARY_PATH/libcuda.so.1 /usr/lib/wsl/drivers/*/*";
    assert_eq!(machine.shell(&machine.keep(), look), "library\ndriver\n");
}
