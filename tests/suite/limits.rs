//! One sandbox cannot take the machine.

use crate::support::{fixtures::*, *};

const LIMIT: u64 = 400 << 20;

#[test]
fn processes_and_disk_are_limited_by_default_and_status_says_so() {
    let cluster = Cluster::with_sandboxes("");
    // Threads count as processes do, and are cheaper to make.
    let threads = "import os, threading, time
threading.stack_size(65536)
try:
    for _ in range(2400): threading.Thread(target=time.sleep, args=[60], daemon=True).start()
except RuntimeError: pass
print(threading.active_count(), flush=True)
os._exit(0)";
    let count: u32 = run(cluster.command("sandbox run -- python3 -c").arg(threads)).ok().stdout.trim().parse().unwrap();
    assert!((2000..2048).contains(&count), "{count}");
    cluster.k3d("sandbox status").ok().says(&["disk 10Gi (enforced), processes 2048"]);
    let template = cluster.get("sandboxtemplate python-ecores -n agent-sandbox");
    assert_eq!(container_in(&mut template.clone())["resources"]["limits"]["ephemeral-storage"], "10Gi");
}

#[test]
fn a_writer_is_stopped_before_twice_its_limit_wherever_it_writes() {
    let cluster = Cluster::up();
    let small =
        |template: &mut Value| container_in(template)["resources"]["limits"]["ephemeral-storage"] = "400Mi".into();
    cluster.use_profile(small, &[]);
    cluster.k3d("sandbox up --cpu 400m").ok();
    let neighbour = cluster.keep();
    let writer = "import sys, tempfile
files = []
for count in range(1, 200):
    files.append(eval(sys.argv[1]))
    files[-1].write(bytes(10 << 20))
    print(count * (10 << 20), flush=True)";
    let write = |opening: &str| {
        let ran = run(cluster.command("sandbox run -- python3 -c").args([writer, opening]));
        let written: u64 = ran.stdout.lines().last().unwrap().parse().unwrap();
        assert!((LIMIT * 9 / 10..2 * LIMIT).contains(&written), "{opening}: {written}");
        ran.exits(125).says(&["disk limit of 400Mi"]);
    };
    write("open(f'/app/{count}', 'wb')");
    write("tempfile.TemporaryFile()");
    cluster.k3d("sandbox run -- fallocate -l 1G big").exits(153).says(&["disk limit is 400Mi"]);
    cluster.k3d(&format!("sandbox exec {neighbour} -- dd if=/dev/zero of=fits bs=1M count=300")).ok();

    let as_root = |template: &mut Value| {
        small(template);
        template["spec"]["podTemplate"]["spec"]["securityContext"] = json!({"runAsUser": 0});
    };
    cluster.use_profile(as_root, &[]);
    cluster.k3d("sandbox up --cpu 400m").ok();
    write("open(f'/etc/{count}', 'wb')");
    cluster.k3d(&format!("sandbox exec {neighbour} -- sh -c 'cp fits more; cp fits yet-more; sleep 60'")).exits(125);
    cluster.k3d("sandbox ls").ok().says(&["FilesGone", "disk limit of 400Mi"]);
}

#[test]
fn under_either_runtime_the_memory_limit_ends_a_command_and_not_its_sandbox() {
    let suits_crun = cfg!(target_arch = "x86_64") && !std::fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap();
    for has_tools in [false, true] {
        let cluster = Cluster::planned();
        let mut up = cluster.command("up --driver local --offline");
        if !has_tools {
            up.env("K3D_GPU_TOOLS", cluster.path("no-tools"));
        }
        run(&mut up).ok();
        // More than a sandbox reserves, which gives it a high oom_score_adj.
        cluster.k3d("sandbox up --memory 300Mi").ok();
        let kept = cluster.keep();
        let states_of_runc = run(&mut cluster.inside("find /run/containerd/runc -name state.json")).stdout;
        assert_eq!(states_of_runc.is_empty(), has_tools && suits_crun);

        let pod = format!("{} -n agent-sandbox", cluster.pod_of(&kept));
        let score_of = |process| cluster.kubectl(&format!("exec {pod} -- cat /proc/{process}/oom_score_adj"));
        assert_eq!(score_of("self"), score_of("1"));
        cluster.k3d(&format!(r#"sandbox exec {kept} -- python3 -c "bytearray(b\"x\") * (600 << 20)""#)).exits(137);
        cluster.k3d(&format!("sandbox exec {kept} -- true")).ok();
        assert_eq!(cluster.get(&format!("pod {pod}"))["status"]["containerStatuses"][0]["restartCount"], 0);
    }
}
