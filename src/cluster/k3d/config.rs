//! The configuration file from which k3d creates a cluster.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::{
    api::{
        abilities::{DRIVER, PROCESSES_IN_A_POD},
        share,
    },
    sys::{variables, variables::Variable},
};

/// A label on the node's container. k3d lists only labels that start with `k3d`.
pub(super) const MARK: &str = "k3d-gpu.io/managed-by";
const NO_INGRESS: &str = "--disable=traefik";
pub(super) const NVIDIA_BY_DEFAULT: &str = "--default-runtime=nvidia";
/// k3d expands variables anywhere in the file, so a user's own `$` is written as this one.
pub(super) const DOLLAR: &str = "K3D_GPU_DOLLAR";
/// k3d finds the node's value of a variable under its name with this before it.
pub(super) const FOR_NODE: &str = "K3D_GPU_NODE_";
const KUBELET_SETTINGS: &str = "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Older WSL2 and Docker Desktop have nothing else.
failCgroupV1: false
# Under cgroup v2 a command that passes the memory limit would take its whole sandbox along.
singleProcessOOMKill: true
# An imported image that is collected cannot be pulled again.
imageGCHighThresholdPercent: 100
";
const KUBELET_SETTINGS_FILE: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50-k3d-gpu.conf";

/// Those of `K3D_GPU_VOLUMES`, each with its mode.
pub(super) fn volumes(variable: impl Fn(&str) -> Option<String>) -> Result<Vec<String>> {
    let with_mode = |volume: &str| match Vec::from_iter(volume.split(':'))[..] {
        [host, node] if !host.is_empty() && node.starts_with('/') => Ok(format!("{volume}:ro")),
        [host, node, "ro" | "rw"] if !host.is_empty() && node.starts_with('/') => Ok(volume.into()),
        _ => bail!("K3D_GPU_VOLUMES has {volume:?}; write each as HOST:NODE or HOST:NODE:rw"),
    };
    let list = variable(variables::VOLUMES.name()).unwrap_or_default();
    list.split(',').map(str::trim).filter(|volume| !volume.is_empty()).map(with_mode).collect()
}

/// `proxies` are the names of the variables that the node gets, and `variable` reads the environment.
pub(super) fn settings(
    name: &str,
    port: u16,
    nvidia: bool,
    timeout: &str,
    proxies: &[&str],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Value> {
    let literal = |text: &str| text.replace('$', &format!("${{{DOLLAR}}}"));
    let list = |which: Variable, separator: char| -> Vec<String> {
        variable(which.name())
            .unwrap_or_default()
            .split(separator)
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(literal)
            .collect()
    };
    let each = |key: &str, values: Vec<String>, nodes: &[&str]| {
        Value::from_iter(values.iter().map(|it| json!({key: it, "nodeFilters": nodes})))
    };
    let server = &["server:*"];
    let all = &["server:*", "agent:*"];

    // The GPU image ships both as addons, which k3s would put back over any change at each start.
    let mut arguments =
        [NO_INGRESS, "--disable=nvidia-device-plugin", "--disable=nri-balloons"].map(String::from).to_vec();
    arguments.push(format!("--kubelet-arg=pod-max-pids={PROCESSES_IN_A_POD}"));
    if nvidia {
        arguments.push(NVIDIA_BY_DEFAULT.into());
    }
    arguments.extend(list(variables::K3S_ARGUMENTS, ' '));
    let mut labels = list(variables::NODE_LABELS, ',');
    ensure!(
        labels.iter().all(|label| label.contains('=')),
        "K3D_GPU_NODE_LABELS must be a list such as team=ml,tier=dev"
    );
    labels.push(format!("{DRIVER}=k3d"));
    let volumes = Vec::from_iter(volumes(&variable)?.iter().map(|volume| literal(volume)));
    // By reference, so that a password in one never reaches the file.
    let proxies = proxies.iter().map(|name| format!("{name}=${{{FOR_NODE}{name}}}")).collect();
    let image = variable(variables::NODE_IMAGE.name())
        .map_or_else(|| share::image(if nvidia { "gpu-node" } else { "node" }), |it| Ok(literal(&it)))?;

    let mut config = json!({
        "apiVersion": "k3d.io/v1alpha5",
        "kind": "Simple",
        "metadata": {"name": name},
        "servers": 1,
        "image": image,
        "kubeAPI": {"host": "127.0.0.1", "hostIP": "127.0.0.1", "hostPort": port.to_string()},
        "volumes": each("volume", volumes, all),
        "env": each("envVar", proxies, all),
        "files": [{"source": KUBELET_SETTINGS, "destination": KUBELET_SETTINGS_FILE, "nodeFilters": all}],
        "options": {
            // k3d's own rollback would take the node's log along.
            "k3d": {"wait": true, "timeout": timeout, "disableLoadbalancer": true, "disableRollback": true},
            "k3s": {"extraArgs": each("arg", arguments, server), "nodeLabels": each("label", labels, all)},
            "kubeconfig": {"updateDefaultKubeconfig": false, "switchCurrentContext": false},
            "runtime": {"labels": each("label", vec![format!("{MARK}=k3d-gpu")], server)},
        },
    });
    if nvidia {
        config["options"]["runtime"]["gpuRequest"] = "all".into();
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cluster::k3d::balloons, fixtures::*};

    #[test]
    fn the_config_and_the_balloons_values_fit_their_schemas() {
        let variables = |name: &str| match name {
            "K3D_GPU_VOLUMES" => Some("/data/$HOME:/data,/m@2:/models:rw".into()),
            "K3D_GPU_NODE_LABELS" => Some("team=ml".into()),
            "K3D_GPU_K3S_ARGS" => Some("--disable=metrics-server  --debug".into()),
            _ => None,
        };
        let config = settings("gpu", 6550, true, "300s", &["HTTPS_PROXY"], variables).unwrap().to_string();
        assert!(
            config.contains("/data/${K3D_GPU_DOLLAR}HOME:/data:ro")
                && config.contains("\"--debug\"")
                && config.contains("--kubelet-arg=pod-max-pids=2048")
        );
        assert!(
            settings("gpu", 6550, false, "300s", &[], |name| (name == "K3D_GPU_VOLUMES").then(|| "/only".into()))
                .is_err()
        );
        let chart = balloons::objects(&"8-15".parse().unwrap(), 16).unwrap().remove(0);
        let values = yaml(chart.text("/spec/valuesContent")).remove(0);
        assert_eq!(values["extraEnv"]["OVERRIDE_SYS_ATOM_CPUS"], "\"8-15\"");
        assert_eq!(values["config"]["balloonTypes"][0]["minCPUs"], 8);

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
}
