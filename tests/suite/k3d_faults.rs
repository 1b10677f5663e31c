//! The ways in which real k3d and Docker fail.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::{fixtures::*, k3d::*, *};

const NOTHING: [&str; 0] = [];

#[track_caller]
fn assert_plain(ran: &Ran) {
    assert!(!ran.all().contains("level=") && !ran.all().contains("msg="), "{}", ran.all());
}

#[test]
fn an_import_that_k3d_only_logs_as_failed_is_a_failure() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("list", listed_as_ours(1));
    home.write("junk.tar", "not an archive");
    home.write("empty.tar", "");
    archive(&home, "nameless.tar", Value::Null);
    archive(&home, "good.tar", json!(["example.com/a:1"]));
    assert_plain(&k3d.run("image import junk.tar").exits(1).says(&["ctr: unexpected EOF", "docker save"]));
    k3d.run("image import empty.tar").exits(1).says(&["is empty"]);
    k3d.run("image import nameless.tar").exits(1).says(&["names no image"]);
    k3d.run("image import good.tar").ok();
    home.write("other-platform", "");
    run(&mut home.tool("tar", "-cf partial.tar manifest.json other-platform")).ok();
    k3d.run("image import partial.tar").exits(1).says(&["containerd image store", "docker save --platform"]);
    // Only the node can read this one.
    run(&mut home.tool("gzip", "--keep good.tar")).ok();
    k3d.run("image import good.tar.gz").ok();
    home.write("list", listed_as_ours(0));
    k3d.run("image import good.tar").exits(1).says(&["is stopped", " up`"]);
    k3d.run("image import --builtin").exits(1).says(&["is stopped"]);
}

#[test]
fn a_command_on_a_stopped_cluster_says_so() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("list", listed_as_ours(0));
    let kubeconfig = json!({
        "current-context": "k3d-gpu",
        "clusters": [{"name": "gpu", "cluster": {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true}}],
        "contexts": [{"name": "k3d-gpu", "context": {"cluster": "gpu"}}],
    });
    home.write("real-kubeconfig", kubeconfig.to_string());
    for line in ["sandbox status", "sandbox ls --kubeconfig real-kubeconfig", "test", "doctor"] {
        let ran = k3d.run(line).exits(1).says(&["is stopped"]);
        assert!(!ran.all().contains("retrying"), "{}", ran.all());
    }
}

#[test]
fn a_creation_that_is_cut_off_leaves_nothing_of_its_own() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("hang-create", "");
    let cut_off = |signal| {
        let mut up = Background::start(&mut k3d.command("up"));
        eventually("the tools container", || fs::read_to_string(home.path("hung")).is_ok_and(|id| id.ends_with('\n')));
        let sleeper = fs::read_to_string(home.path("hung")).unwrap().trim().parse().unwrap();
        fs::remove_file(home.path("hung")).unwrap();
        assert_eq!(k3d.objects(), ["k3d-gpu-tools", "k3d-gpu", "k3d-gpu-images"]);
        k3d.run("down --timeout 2s").exits(1).says(&["another k3d-gpu run"]);
        up.signal(signal);
        let ran = up.finish();
        if signal == Signal::SIGKILL {
            let group = nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(sleeper))).unwrap();
            nix::sys::signal::killpg(group, Signal::SIGKILL).unwrap();
        }
        ran
    };
    cut_off(Signal::SIGINT).exits(1).says(&["interrupted", "Nothing of the cluster is left"]);
    assert_eq!(k3d.objects(), NOTHING);

    cut_off(Signal::SIGKILL);
    k3d.run("down").ok().says(&["unfinished `up`", "is removed"]);
    assert_eq!(k3d.objects(), NOTHING);
    k3d.run("down").ok().says(&["nothing to do"]);
    assert_eq!(home.path("state").read_dir().unwrap().count(), 0);

    // A network that was there before is another's.
    home.write("docker/network/k3d-gpu", "");
    cut_off(Signal::SIGTERM).exits(1);
    k3d.run("down").ok().says(&["kept", "docker network rm k3d-gpu"]);
    assert_eq!(k3d.objects(), ["k3d-gpu"]);

    // So is a cluster that someone has made since.
    cut_off(Signal::SIGKILL);
    home.write("list", listed(json!({}), 1));
    k3d.changing_calls();
    k3d.run("down").ok().says(&["is kept"]);
    assert_eq!(k3d.changing_calls(), NOTHING);
}

#[test]
fn a_node_that_fails_to_start_leaves_its_log_and_nothing_else() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    let retries = "The connection to the server localhost:8080 was refused\n".repeat(100);
    home.write("node-log", format!("time=\"x\" level=fatal msg=\"flag provided but not defined: -broken\"\n{retries}"));
    assert_plain(&k3d.run("up").exits(1).says(&["failed to get ready", "not defined: -broken", "k3d-gpu logs"]));
    assert_eq!(k3d.objects(), NOTHING);
    k3d.run("logs --tail 2000").ok().says(&["starts with [token]", "-broken"]);
    k3d.run("down").ok();
    k3d.run("logs").exits(1).says(&["there is no cluster"]);
}

#[test]
fn cpus_that_docker_lacks_are_refused_before_anything_is_made() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    // Docker may run in a virtual machine that is smaller than this one.
    home.write("sysroot/sys/devices/system/cpu/online", "0-127\n");
    for cpus in ["99", "1-2"] {
        k3d.run(&format!("up --efficient-cpus {cpus}")).exits(1).says(&["not available", "choose among 0-1"]);
    }
    assert_eq!(k3d.changing_calls(), NOTHING);
}

#[test]
fn the_node_gets_kubelets_settings_and_a_proxy_that_it_can_reach() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("version", "5.7.2");
    k3d.run("up").exits(1).says(&["is 5.7.2; 5.7.3 or newer"]);
    home.write("version", "5.7.3");
    home.write("node-log", "so that `up` ends here\n");
    let environment = |proxy: &str| {
        run(k3d.command("up").env("HTTPS_PROXY", proxy).env("no_proxy", "corp.test")).exits(1).says(&["ends here"]);
        assert!(!fs::read_to_string(home.path("config.json")).unwrap().contains("s3cret"));
        fs::read_to_string(home.path("node-environment")).unwrap()
    };
    assert_eq!(environment(""), "");
    let kubelet = yaml(text(&yaml_file(&home.path("config.json"))["files"][0]["source"])).remove(0);
    let settings = ["singleProcessOOMKill", "failCgroupV1", "imageGCHighThresholdPercent"].map(|name| &kubelet[name]);
    assert_eq!(json!(settings), json!([true, false, 100]));

    let of_company = environment("http://me:s3cret@proxy.test:3128");
    assert!(
        of_company.starts_with("HTTPS_PROXY=http://me:s3cret@proxy.test:3128\nNO_PROXY=corp.test,"),
        "{of_company}"
    );
    assert!(of_company.contains(",172.16.0.0/12,192.168.0.0/16"), "{of_company}");

    // In a network of its own, since one of these listens on every address.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    run(&mut home.tool("ip", "link set lo up")).ok();
    let _proxies = ["127.0.0.1:7890", "0.0.0.0:7891"].map(|address| std::net::TcpListener::bind(address).unwrap());
    let refusal = run(k3d.command("up").env("HTTPS_PROXY", "http://me:s3cret@127.0.0.1:7890")).exits(1);
    assert!(!refusal.says(&["HTTPS_PROXY", "only on this machine's loopback"]).all().contains("s3cret"));
    assert!(environment("http://me:s3cret@localhost:7891").contains("=http://me:s3cret@host.k3d.internal:7891\n"));
    home.write("info", r#"{"OperatingSystem": "Docker Desktop"}"#);
    assert!(environment("127.0.0.1:7890").contains("=host.k3d.internal:7890\n"));
}

#[test]
fn whatever_keeps_a_gpu_from_the_node_is_said_and_the_cluster_comes_up() {
    let cluster = SharedCluster::empty();
    let k3d = K3d::lending(&cluster);
    script(&cluster.path("stand-ins/bin/nvidia-smi"), "echo 'Made-up GPU, 8000 MiB, 580.1'");
    let docker_is = |more: Value| {
        cluster.write("info", merged(json!({"Architecture": "x86_64", "Runtimes": {"nvidia": {}}}), more).to_string())
    };
    for (engine, why) in [
        (json!({"Runtimes": {"nvidia": null}}), "Toolkit is not installed"),
        (json!({"Architecture": "aarch64"}), "only for amd64"),
        (json!({"KernelVersion": "6.6.87.2-microsoft-standard-WSL2"}), "under WSL2"),
    ] {
        docker_is(engine);
        cluster.write("list", "[]");
        k3d.with("auto", "up").ok().says(&["has no GPU", why, "K3D_GPU_VENDORS"]);
        assert_eq!(yaml_file(&cluster.path("config.json"))["options"]["runtime"]["gpuRequest"], Value::Null);
        k3d.with("auto", "doctor").ok().says(&[why]);
    }
    docker_is(json!({"OperatingSystem": "Docker Desktop", "Runtimes": null}));
    assert!(!k3d.with("auto", "doctor").ok().all().contains("Toolkit"));

    // Docker's virtual machine has none of this one's cores.
    cluster.write("sysroot/sys/devices/system/cpu/online", "0-1");
    cluster.write("sysroot/sys/devices/cpu_atom/cpus", "1");
    k3d.with("auto", "up").ok().says(&["created without one"]);
    assert_eq!(cluster.node()["metadata"]["annotations"]["k3d-gpu.io/efficient-cpus"], Value::Null);
    script(&cluster.path("stand-ins/bin/nvidia-smi"), "echo Driver/library version mismatch; exit 18");
    k3d.with("auto", "up").ok().says(&["no GPU is offered", "version mismatch"]);
    assert_eq!(cluster.list("daemonset -A"), [Value::Null; 0]);

    script(&cluster.path("stand-ins/bin/nvidia-smi"), "echo 'Made-up GPU, 8000 MiB, 580.1'");
    cluster.write("list", "[]");
    cluster.write("node-log", "so that `up` ends here\n");
    k3d.with("auto", "up").exits(1).says(&["ends here"]);
    assert_eq!(yaml_file(&cluster.path("config.json"))["options"]["runtime"]["gpuRequest"], "all");
}

#[test]
fn a_balloons_chart_that_never_installs_fails_up_and_doctor() {
    let cluster = SharedCluster::empty();
    let k3d = K3d::lending(&cluster);
    define_helm_charts(&cluster);
    k3d.run("up --efficient-cpus 1 --timeout 10s").exits(1).says(&["balloons policy does not run", "no job"]);
    let container = json!({"name": "helm", "image": PAUSE, "command": ["sh", "-c", "echo no such host; exit 1"]});
    let labels = json!({"helmcharts.helm.cattle.io/chart": "k3d-gpu-balloons"});
    let job = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    cluster.apply(&[merged(pod("kube-system", "helm-install-k3d-gpu-balloons"), job)]);
    k3d.run("up").exits(1).says(&["balloons policy does not run", "no such host"]);

    let report = k3d.run("doctor -o json").exits(1).json();
    let row = items(&report["checks"]).iter().find(|check| check["object"]["kind"] == "HelmChart").unwrap();
    assert_eq!(row["state"], "fail");
    run(&mut pasted(&k3d.command(""), text(&row["fix"]))).ok();
    k3d.run("doctor").ok();

    install_balloons(&cluster);
    k3d.run("up").ok();
    k3d.run("doctor").ok().says(&["nri-resource-policy-balloons", "1 of 1 ready"]);
}

#[test]
fn with_no_registry_sandbox_up_names_a_way_out_that_works() {
    let cluster = SharedCluster::empty();
    let k3d = K3d::lending(&cluster);
    let node = name(&cluster.node()).to_owned();
    cluster.kubectl(&format!("label node {node} k3d-gpu.io/driver=k3d --overwrite"));
    cluster.kubectl(&format!("annotate node {node} k3d-gpu.io/controller-image- k3d-gpu.io/runtime-image-"));
    k3d.run("up").ok();
    let report = k3d.run("sandbox up -o json").exits(1).says(&["ImagePull", "image import"]).json();
    let way_out = text(&report["waysOut"][0][0]);
    assert_eq!(way_out, "k3d-gpu image import --builtin && k3d-gpu sandbox up --controller builtin");
    std::os::unix::fs::symlink(BINARY, cluster.path("stand-ins/bin/k3d-gpu")).unwrap();
    run(&mut pasted(&k3d.command(""), &format!("PATH=$K3D_GPU_TOOLS/bin:$PATH; {way_out} --cpu 200m"))).ok();
    assert_eq!(k3d.run("sandbox run -- echo out").ok().stdout, "out\n");
}
