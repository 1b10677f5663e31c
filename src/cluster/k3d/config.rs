//! The configuration file from which k3d creates a cluster.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::{
    api::abilities::{DRIVER, PROCESSES_IN_A_POD},
    config::{
        share,
        variables::{self, Variable},
    },
    host::programs::Version,
    process::proxy,
};

/// A label on the node's container. k3d lists only labels that start with `k3d`.
pub const MARK: &str = "k3d-gpu.io/managed-by";
const NO_INGRESS: &str = "--disable=traefik";
const NVIDIA_BY_DEFAULT: &str = "--default-runtime=nvidia";
/// What the shell k3d-gpu gave k3s. Many others give the same, so they are no evidence of whose a cluster is.
pub const SHELL_ARGUMENTS: [&str; 2] = [NO_INGRESS, NVIDIA_BY_DEFAULT];
/// k3d expands variables anywhere in the file, so a user's own `$` is written as this one.
pub const DOLLAR: &str = "K3D_GPU_DOLLAR";
pub(super) const FIRST_K3D_WITH_FILES: Version = Version(5, 7);
/// Under cgroup v2 a command that passes the memory limit would take its whole sandbox along. kubelet has no flag for
/// this.
const KUBELET_SETTINGS: &str =
    "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nsingleProcessOOMKill: true\n";
const KUBELET_SETTINGS_FILE: &str = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50-k3d-gpu.conf";

/// `variable` reads the environment.
pub fn simple(
    name: &str,
    port: u16,
    nvidia: bool,
    timeout: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<String> {
    Ok(serde_json::to_string_pretty(&settings(name, port, nvidia, timeout, variable)?)?)
}

pub(super) fn remove_files(settings: &mut Value) {
    json_patch::merge(settings, &json!({"files": null}));
}

pub(super) fn settings(
    name: &str,
    port: u16,
    nvidia: bool,
    timeout: &str,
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
    let volume = |volume: &String| match volume.split(':').collect::<Vec<_>>()[..] {
        [host, node] if !host.is_empty() && node.starts_with('/') => Ok(format!("{volume}:ro")),
        [host, node, "ro" | "rw"] if !host.is_empty() && node.starts_with('/') => Ok(volume.clone()),
        _ => bail!("K3D_GPU_VOLUMES has {volume:?}; write each as HOST:NODE or HOST:NODE:rw"),
    };
    let volumes = list(variables::VOLUMES, ',').iter().map(volume).collect::<Result<_>>()?;
    // By reference, so that a password in one never reaches the file.
    let proxies = proxy::VARIABLES
        .iter()
        .filter(|name| variable(name).is_some())
        .map(|name| format!("{name}=${{{name}}}"))
        .collect();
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
