//! The k3d driver, against a stand-in that records its calls and hands out a real local cluster.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{fixtures::*, k3d::*, *};

#[test]
fn creates_finds_starts_and_deletes_its_own_cluster() {
    let cluster = SharedCluster::empty();
    let k3d = K3d::lending(&cluster);
    k3d.run("up").ok().says(&["k3d driver"]);
    assert!(matches!(&k3d.changing_calls()[..], [create] if create.starts_with("cluster create --config ")));
    let config = yaml_file(&cluster.path("config.json"));
    assert!(
        text(&config["image"]).contains("rancher/k3s:v1.37.1-k3s1@sha256:")
            && config["options"]["runtime"]["gpuRequest"].is_null()
    );
    assert_eq!(
        (&config["kubeAPI"]["hostIP"], &config["options"]["kubeconfig"]["updateDefaultKubeconfig"]),
        (&json!("127.0.0.1"), &json!(false))
    );
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&cluster.path("state/kubeconfig-gpu").metadata().unwrap()) & 0o777,
        0o600
    );
    assert_eq!(k3d.run("sandbox owner").ok().stdout, "none\n");
    assert_eq!(
        k3d.run("kubeconfig --path").ok().stdout,
        format!("{}\n", cluster.path("state/kubeconfig-gpu").display())
    );

    k3d.run("up").ok().says(&["already up"]);
    k3d.run("up --driver local").exits(1).says(&["other driver"]);
    k3d.run("logs").ok().says(&["k3d-gpu-server-0", "[token]"]);
    assert_eq!(k3d.changing_calls(), [""; 0]);
    let listed_cluster = |state| json!({"name": "gpu", "driver": "k3d", "state": state, "diskBytes": 1_500_071_900});
    assert_eq!(k3d.run("list -o json").ok().json()["clusters"][0], listed_cluster("running"));
    k3d.run("stop").ok().says(&["is stopped"]);
    k3d.run("stop").ok().says(&["already stopped"]);
    assert!(matches!(&k3d.changing_calls()[..], [stop] if stop.starts_with("cluster stop gpu")));
    assert_eq!(k3d.run("list -o json").ok().json()["clusters"][0], listed_cluster("stopped"));
    cluster.write("list", listed(json!({}), 0));
    k3d.run("up").ok().says(&["up again"]);
    archive(&cluster, "-i.tar", json!(["example.com/a:1"]));
    k3d.run("image import ./-i.tar").ok().says(&["imported example.com/a:1"]);
    cluster.k3d("sandbox up --cpu 200m").ok();
    let kept = cluster.k3d("sandbox run --keep").ok().stdout;
    k3d.run("down").ok().says(&["kept sandboxes", kept.trim()]);
    let calls = k3d.changing_calls();
    assert!(
        calls[0].starts_with("cluster start gpu") && calls[1].starts_with("image import --cluster gpu /"),
        "{calls:?}"
    );
    assert!(calls[2].starts_with("cluster delete gpu KUBECONFIG=/"), "{calls:?}");
    assert!(!cluster.path("state/kubeconfig-gpu").exists() && !cluster.path(".kube/config").exists());
}

#[test]
fn stop_loses_no_kept_files_unless_forced_and_names_every_kind_of_kept_sandbox() {
    let cluster = Cluster::with_sandboxes("");
    let k3d = K3d::lending(&cluster);
    k3d.run("up").ok();
    cluster.k3d("sandbox run --keep --name forever").ok();
    cluster.k3d("sandbox run --keep --name for-an-hour --ttl 1h").ok();
    let made_by = |name: &str, maker: &str, seconds: u64| {
        let expiry = format!("{:.0}", jiff::Timestamp::now() + std::time::Duration::from_secs(seconds));
        let marks = json!({"annotations": {"k3d-gpu.io/made-by": maker}});
        merged(
            claim(PROFILE, name, "absent"),
            json!({"metadata": marks, "spec": {"lifecycle": {"shutdownTime": expiry}}}),
        )
    };
    cluster.apply(&[made_by("of-mcp", "mcp by root", 900), made_by("in-passing", "run by root", 45)]);
    let kept = ["for-an-hour", "forever", "of-mcp"];
    k3d.changing_calls();
    let refusal = k3d.run("stop -o json").exits(1);
    assert_eq!(refusal.entries("problems"), kept.map(|name| format!("in-use SandboxClaim {name}")));
    assert_eq!((&refusal.json()["outcome"], k3d.changing_calls()), (&json!("refused"), vec![]));

    // With an API server that does not answer, there may be any.
    let kubeconfig = std::fs::read_to_string(cluster.path("real-kubeconfig")).unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = cluster.config().cluster_url.port_u16().unwrap();
    cluster.write(
        "real-kubeconfig",
        kubeconfig.replace(&format!("127.0.0.1:{port}"), &silent.local_addr().unwrap().to_string()),
    );
    k3d.run("stop --timeout 3s").exits(1).says(&["could not be listed", "stop --force"]);
    assert_eq!(k3d.changing_calls(), [""; 0]);
    cluster.write("real-kubeconfig", kubeconfig);

    cluster.paste(&k3d.command(""), text(&refusal.json()["waysOut"][1][0])).ok().says(&["is stopped"]).says(&kept);
    k3d.run("down").ok().says(&kept);

    // On `local`, only a sandbox whose files are in its container loses them.
    cluster.kubectl("annotate sandboxclaim forever -n agent-sandbox k3d-gpu.io/kept-container=containerd://1");
    assert_eq!(cluster.k3d("stop -o json").exits(1).entries("problems"), ["in-use SandboxClaim forever"]);
    cluster.k3d("sandbox rm forever").ok();
    // So does any on a node whose state is on overlayfs, outside its volumes.
    let keeps_files = |value: bool| {
        cluster.kubectl(&format!("annotate pod --all -n agent-sandbox --overwrite k3d-gpu.io/keeps-files={value}"))
    };
    // The controller would put the annotation back.
    cluster.kubectl(&format!("scale {CONTROLLER} --replicas 0"));
    eventually("no controller", || {
        cluster.list("pod -n agent-sandbox-system -l app=agent-sandbox-controller").is_empty()
    });
    keeps_files(false);
    cluster.k3d("stop -o json").exits(1).lists("problems", &["in-use SandboxClaim for-an-hour"]);
    keeps_files(true);
    cluster.k3d("stop").ok().says(&["keep their files", "for-an-hour", "of-mcp"]);
    cluster.k3d("down").ok().says(&["for-an-hour", "of-mcp"]);
}

#[test]
fn failures_are_passed_on_and_anothers_cluster_is_kept() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("fail-create", "port is already allocated");
    k3d.run("up").exits(1).says(&["port is already allocated"]);
    k3d.changing_calls();

    home.write("list", listed(json!({}), 1));
    k3d.run("up").exits(1).says(&["not made by k3d-gpu"]);
    k3d.run("stop").exits(1).says(&["not made by k3d-gpu"]);
    k3d.run("down").ok().says(&["kept", "k3d cluster delete gpu"]);
    assert_eq!(k3d.run("list -o json").ok().json()["clusters"], json!([]));
    assert_eq!(k3d.changing_calls(), [""; 0]);

    home.write("list", listed_as_ours(1));
    home.write("state/kubeconfig-gpu", "as `up` leaves it");
    home.write("fail-delete", "device is busy");
    k3d.run("down").exits(1).says(&["device is busy"]);
    home.write("fail-list", "Cannot connect to the Docker daemon");
    k3d.run("down").exits(1).says(&["Docker daemon"]);
    k3d.run("up --driver k3d --cluster other").exits(1).says(&["start Docker"]);
    assert!(home.path("state/kubeconfig-gpu").exists());
}

/// Each has a certificate authority of its own, as k3s's have.
fn kubeconfig_of_a_new_cluster() -> String {
    let authority = BASE64_STANDARD.encode(rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    let cluster = json!({"server": "https://127.0.0.1:1", "certificate-authority-data": authority});
    let contexts = json!([{"name": "k3d-gpu", "context": {"cluster": "k3d-gpu"}}]);
    json!({"current-context": "k3d-gpu", "contexts": contexts, "clusters": [{"name": "k3d-gpu", "cluster": cluster}]})
        .to_string()
}

#[test]
fn only_evidence_of_this_very_cluster_makes_it_ours() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    archive(&home, "images.tar", json!(["example.com/a:1"]));
    let theirs = kubeconfig_of_a_new_cluster();
    home.write("real-kubeconfig", &theirs);
    let mut with_common_flags: Value = serde_json::from_str(&listed(json!({}), 1)).unwrap();
    with_common_flags[0]["nodes"][0]["Cmd"] = json!(["server", "--disable=traefik", "--default-runtime=nvidia"]);
    let stale = kubeconfig_of_a_new_cluster();
    for (list, stored) in [(listed(json!({}), 1), stale), (with_common_flags.to_string(), String::new())] {
        home.write("list", list);
        for (line, code) in
            [("down", 0), ("up", 1), ("stop", 1), ("image import images.tar", 1), ("image import --builtin", 1)]
        {
            home.write("state/kubeconfig-gpu", &stored);
            k3d.run(line).exits(code).says(&[if code == 0 { "is kept" } else { "not made by k3d-gpu" }]);
            assert_eq!(k3d.changing_calls(), [""; 0], "{line}");
        }
        assert_eq!(k3d.run("kubeconfig --path").exits(1).stdout, "");
    }

    // As the shell k3d-gpu leaves it.
    home.write("state/kubeconfig-gpu", theirs);
    k3d.run("image import images.tar").ok();
    k3d.run("down").ok().says(&["is removed"]);
}

#[test]
fn one_device_plugin_and_one_balloons_policy_run_and_anothers_is_never_replaced() {
    let cluster = Cluster::up();
    let k3d = K3d::lending(&cluster);
    define_helm_charts(&cluster);
    cluster.apply(&[
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "runc"}),
    ]);
    let mut broken = yaml(k3d_gpu::testing::DEVICE_PLUGIN.text).remove(0);
    broken["spec"]["template"]["spec"]["containers"] =
        json!([{"name": "plugin", "image": PAUSE, "command": ["sh", "-c", "echo could not load NVML; exit 1"]}]);
    cluster.write("plugin.yml", broken.to_string());
    let mut up = k3d.command("up --efficient-cpus 1");
    up.env("K3D_GPU_VENDORS", "nvidia").env("K3D_GPU_PLUGIN", "plugin.yml");
    run(&mut up).exits(1).says(&["no node offers nvidia.com/gpu", "could not load NVML"]);
    assert_eq!(yaml_file(&cluster.path("config.json"))["options"]["runtime"]["gpuRequest"], "all");
    assert!(
        text(&cluster.get("helmchart k3d-gpu-balloons -n kube-system")["spec"]["valuesContent"])
            .contains("OVERRIDE_SYS_ATOM_CPUS")
    );
    assert_eq!(cluster.node()["metadata"]["annotations"]["k3d-gpu.io/efficient-cpus"], "1");
    k3d.run("doctor").exits(1).says(&["nvidia-device-plugin-daemonset", "0 of 1 ready"]);

    let offer = |count: &str| {
        let status = json!({"status": {"capacity": {"nvidia.com/gpu": count}}});
        cluster.patch(&format!("node {} --subresource status", name(&cluster.node())), status);
        eventually("the GPU", || cluster.node()["status"]["allocatable"]["nvidia.com/gpu"] == count);
    };
    offer("1");
    install_balloons(&cluster);
    k3d.with("nvidia", "up -o json").ok().lists("changes", &["configured DaemonSet"]);

    // This plugin prints the settings that it was given, and the node then offers what the real one would.
    broken["spec"]["template"]["spec"]["containers"][0]["command"][2] = "cat $CONFIG_FILE; echo; sleep 600".into();
    cluster.write("plugin.yml", broken.to_string());
    let with_plugin = |line: &str| {
        let mut command = k3d.command(line);
        Background::start(command.env("K3D_GPU_VENDORS", "nvidia").env("K3D_GPU_PLUGIN", "plugin.yml"))
    };
    let sharing = with_plugin("up --gpu-share 4");
    let logged =
        || run(&mut cluster.tool("kubectl", "logs daemonset/nvidia-device-plugin-daemonset -n kube-system")).stdout;
    eventually("the plugin's settings", || logged().contains("sharing"));
    let time_slicing = json!({"timeSlicing": {"resources": [{"name": "nvidia.com/gpu", "replicas": 4}]}});
    assert_eq!(yaml(&logged()), [json!({"version": "v1", "sharing": time_slicing})]);
    offer("4");
    sharing.finish().ok();
    assert_eq!(with_plugin("up -o json").finish().ok().entries("changes"), [""; 0]);
    cluster.kubectl("delete daemonset nri-resource-policy-balloons -n kube-system");
    let set = |name| merged(deployment("default", name, 1), json!({"kind": "DaemonSet", "spec": {"replicas": null}}));
    cluster.apply(&[set("their-nvidia-device-plugin"), set("nri-resource-policy-balloons")]);
    let theirs = identities(&cluster, "daemonset");
    k3d.with("nvidia", "up -o json")
        .ok()
        .lists("changes", &["deleted DaemonSet", "deleted HelmChart"])
        .lists("kept", &["unmarked DaemonSet their-"]);
    k3d.with("nvidia", "up --gpu-share 2").exits(1).says(&["their-nvidia-device-plugin", "time slicing"]);
    assert_eq!(identities(&cluster, "daemonset -A"), theirs);
    cluster.k3d("sandbox up --gpu --cpu 200m --cores any").ok().says(&["python-gpu"]);
}
