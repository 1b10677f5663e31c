//! The k3d driver, against a stand-in that records its calls and hands out a real local cluster.

use std::fs;

use k3d_gpu::cluster::k3d::{addons, config};

use crate::support::{fixtures::*, *};

const TOKEN: &str = "K10-cluster-secret";
const STAND_IN: &str = r#"cd "$HOME"; echo "$* KUBECONFIG=$KUBECONFIG" >>calls
if [ -e "fail-$2" ]; then echo "INFO K3S_TOKEN=K10-cluster-secret"; echo "FATA[0001] $(cat "fail-$2")" >&2; exit 1; fi
case "$1 $2" in
"cluster list") echo "WARN[0000] something"; cat list 2>/dev/null || echo '[]' ;;
"cluster create") cp "$4" config.json; cp made list ;;
"cluster start") cp made list ;;
"cluster delete") rm list ;;
"kubeconfig get") cat real-kubeconfig ;;
esac"#;

fn listed(labels: Value, running: u8) -> String {
    let node = json!({"env": [format!("K3S_TOKEN={TOKEN}")], "runtimeLabels": merged(labels, json!({"k3d.cluster.token": TOKEN}))});
    json!([{"name": "gpu", "serversCount": 1, "serversRunning": running, "agentsCount": 0, "agentsRunning": 0, "nodes": [node]}]).to_string()
}

struct K3d<'a>(&'a Cluster);

impl<'a> K3d<'a> {
    fn new(home: &'a Cluster) -> Self {
        script(&home.path("tools/bin/k3d"), STAND_IN);
        script(&home.path("tools/bin/docker"), &format!("echo \"$* with {TOKEN}\""));
        home.write("made", listed(json!({config::MARK: "k3d-gpu"}), 1));
        Self(home)
    }

    fn with(&self, vendors: &str, line: &str) -> Ran {
        let mut command = self.0.command(line);
        let ran = run(command
            .env_remove("K3D_GPU_CLUSTER")
            .env("K3D_GPU_TOOLS", self.0.path("tools"))
            .env("K3D_GPU_VENDORS", vendors));
        assert!(!ran.all().contains(TOKEN), "{}", ran.all());
        ran
    }

    fn run(&self, line: &str) -> Ran {
        self.with("none", line)
    }

    /// Since the last time that it was asked.
    fn changing_calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.0.path("calls")).unwrap();
        self.0.write("calls", "");
        calls
            .lines()
            .filter(|call| !call.starts_with("cluster list") && !call.starts_with("kubeconfig get"))
            .map(Into::into)
            .collect()
    }
}

fn lend(cluster: &Cluster) -> K3d<'_> {
    cluster.write("real-kubeconfig", cluster.k3d("kubeconfig").ok().stdout.replace(&cluster.name, "gpu"));
    K3d::new(cluster)
}

#[test]
fn creates_finds_starts_and_deletes_its_own_cluster() {
    let cluster = Cluster::up();
    let k3d = lend(&cluster);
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

    k3d.run("up").ok().says(&["already up"]);
    k3d.run("up --driver local").exits(1).says(&["other driver"]);
    k3d.run("logs").ok().says(&["k3d-gpu-server-0", "[token]"]);
    assert_eq!(k3d.changing_calls(), [""; 0]);
    cluster.write("list", listed(json!({}), 0));
    k3d.run("up").ok().says(&["up again"]);
    cluster.write("-i.tar", "");
    k3d.run("image import ./-i.tar").ok();
    k3d.run("down").ok();
    let calls = k3d.changing_calls();
    assert!(
        calls[0].starts_with("cluster start gpu") && calls[1].starts_with("image import --cluster gpu /"),
        "{calls:?}"
    );
    assert!(calls[2].starts_with("cluster delete gpu KUBECONFIG=/"), "{calls:?}");
    assert!(!cluster.path("state/kubeconfig-gpu").exists() && !cluster.path(".kube/config").exists());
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
    k3d.run("down").ok().says(&["kept", "k3d cluster delete gpu"]);
    assert_eq!(k3d.changing_calls(), [""; 0]);

    let mut of_shell: Value = serde_json::from_str(&listed(json!({}), 1)).unwrap();
    of_shell[0]["nodes"][0]["Cmd"] = json!(["server", "--disable=traefik", "--default-runtime=nvidia"]);
    home.write("list", of_shell.to_string());
    k3d.run("down").ok().says(&["is removed"]);

    home.write("list", listed(json!({}), 1));
    home.write("state/kubeconfig-gpu", "as the shell tool leaves it");
    home.write("fail-delete", "device is busy");
    k3d.run("down").exits(1).says(&["device is busy"]);
    home.write("fail-list", "Cannot connect to the Docker daemon");
    k3d.run("down").exits(1).says(&["Docker daemon"]);
    k3d.run("up --driver k3d --cluster other").exits(1).says(&["start Docker"]);
    assert!(home.path("state/kubeconfig-gpu").exists());
}

#[test]
fn one_device_plugin_and_one_balloons_policy_run_and_anothers_is_never_replaced() {
    let cluster = Cluster::up();
    let k3d = lend(&cluster);
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": "helm.cattle.io", "scope": "Namespaced", "names": {"kind": "HelmChart", "plural": "helmcharts"}, "versions": [version]});
    cluster.apply(&[
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "helmcharts.helm.cattle.io"}, "spec": spec}),
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "runc"}),
    ]);
    cluster.await_crds();
    let mut broken = yaml(k3d_gpu::cluster::share::DEVICE_PLUGIN.text).remove(0);
    broken["spec"]["template"]["spec"]["containers"] =
        json!([{"name": "plugin", "image": PAUSE, "command": ["sh", "-c", "echo could not load NVML; exit 1"]}]);
    cluster.write("plugin.yml", broken.to_string());
    let mut up = cluster.command("up --cluster gpu --efficient-cpus 1");
    up.env("K3D_GPU_TOOLS", cluster.path("tools")).env("K3D_GPU_VENDORS", "nvidia").env("K3D_GPU_PLUGIN", "plugin.yml");
    run(&mut up).exits(1).says(&["no node offers nvidia.com/gpu", "could not load NVML"]);
    assert_eq!(yaml_file(&cluster.path("config.json"))["options"]["runtime"]["gpuRequest"], "all");
    assert!(
        text(&cluster.get("helmchart k3d-gpu-balloons -n kube-system")["spec"]["valuesContent"])
            .contains("OVERRIDE_SYS_ATOM_CPUS")
    );
    assert_eq!(cluster.node()["metadata"]["annotations"]["k3d-gpu.io/efficient-cpus"], "1");
    k3d.run("doctor").exits(1).says(&["nvidia-device-plugin-daemonset", "0 of 1 ready"]);

    cluster.kubectl(&format!(
        r#"patch node {} --subresource status --type merge -p '{{"status":{{"capacity":{{"nvidia.com/gpu":"1"}}}}}}'"#,
        name(&cluster.node())
    ));
    eventually("the GPU", || cluster.node()["status"]["allocatable"]["nvidia.com/gpu"] == "1");
    k3d.with("nvidia", "up -o json").ok().lists("changes", &["configured DaemonSet"]);
    let set = |name| merged(deployment("default", name, 1), json!({"kind": "DaemonSet", "spec": {"replicas": null}}));
    cluster.apply(&[set("their-nvidia-device-plugin"), set("nri-resource-policy-balloons")]);
    let theirs = identities(&cluster, "daemonset");
    k3d.with("nvidia", "up -o json")
        .ok()
        .lists("changes", &["deleted DaemonSet", "deleted HelmChart"])
        .lists("kept", &["unmarked DaemonSet their-"]);
    assert_eq!(identities(&cluster, "daemonset -A"), theirs);
    cluster.k3d("sandbox up --gpu --cpu 200m --cores any").ok().says(&["python-gpu"]);
}

#[test]
fn the_config_and_the_balloons_values_fit_their_schemas() {
    let variables = |name: &str| match name {
        "K3D_GPU_VOLUMES" => Some("/data/$HOME:/data,/m@2:/models:rw".into()),
        "K3D_GPU_NODE_LABELS" => Some("team=ml".into()),
        "K3D_GPU_K3S_ARGS" => Some("--disable=metrics-server  --debug".into()),
        "HTTPS_PROXY" => Some("http://me:s3cret@proxy.test".into()),
        _ => None,
    };
    let config = config::simple("gpu", 6550, true, "300s", variables).unwrap();
    assert!(
        !config.contains("s3cret")
            && config.contains("/data/${K3D_GPU_DOLLAR}HOME:/data:ro")
            && config.contains("\"--debug\"")
    );
    assert!(
        config::simple("gpu", 6550, false, "300s", |name| (name == "K3D_GPU_VOLUMES").then(|| "/only".into())).is_err()
    );
    let chart = addons::balloons(&"8-15".parse().unwrap()).unwrap().remove(0);
    let values = yaml(chart.text("/spec/valuesContent")).remove(0);
    assert_eq!(values["extraEnv"]["OVERRIDE_SYS_ATOM_CPUS"], "\"8-15\"");

    if let Some(schema) = outside_data("k3d/v1alpha5.schema.json") {
        jsonschema::validate(&yaml_file(&schema), &serde_json::from_str(&config).unwrap()).unwrap();
    }
    if let Some(crd) = outside_data("nri/config.nri_balloonspolicies.yaml") {
        let mut schema =
            yaml_file(&crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
        forbid_unknown_fields(&mut schema);
        jsonschema::validate(&schema, &values["config"]).unwrap();
    }
}

/// The API server would drop them without a word.
fn forbid_unknown_fields(schema: &mut Value) {
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(forbid_unknown_fields);
        schema["additionalProperties"] = false.into();
    }
    schema.get_mut("items").into_iter().for_each(forbid_unknown_fields);
}
