//! Stand-ins for k3d and Docker that record their calls, and can hand out a real local cluster.

use std::{fs, path::PathBuf, process::Command};

use super::{fixtures::*, *};

pub const TOKEN: &str = "K10-cluster-secret";

pub fn listed(labels: Value, running: u8) -> String {
    let labels = merged(labels, json!({"k3d.cluster.token": TOKEN}));
    let node = json!({"name": "k3d-gpu-server-0", "env": [format!("K3S_TOKEN={TOKEN}")], "runtimeLabels": labels});
    json!([{"name": "gpu", "serversCount": 1, "serversRunning": running, "agentsCount": 0, "agentsRunning": 0, "nodes": [node]}]).to_string()
}

pub fn listed_as_ours(running: u8) -> String {
    listed(json!({"k3d-gpu.io/managed-by": "k3d-gpu"}), running)
}

pub struct K3d<'a>(&'a Cluster);

impl<'a> K3d<'a> {
    pub fn new(home: &'a Cluster) -> Self {
        for name in ["k3d", "docker"] {
            script(&home.path("stand-ins/bin").join(name), include_str!("k3d.sh"));
        }
        home.write("made", listed_as_ours(1));
        Self(home)
    }

    /// Its cluster `gpu` is this one.
    pub fn lending(cluster: &'a Cluster) -> Self {
        cluster.write("real-kubeconfig", cluster.k3d("kubeconfig").ok().stdout.replace(&cluster.name, "gpu"));
        Self::new(cluster)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.0.command(line);
        command
            .env_remove("K3D_GPU_CLUSTER")
            .env("K3D_GPU_TOOLS", self.0.path("stand-ins"))
            .env("K3D_GPU_VENDORS", "none");
        command
    }

    pub fn with(&self, vendors: &str, line: &str) -> Ran {
        let ran = run(self.command(line).env("K3D_GPU_VENDORS", vendors));
        assert!(!ran.all().contains(TOKEN), "{}", ran.all());
        ran
    }

    pub fn run(&self, line: &str) -> Ran {
        self.with("none", line)
    }

    /// Since the last time that it was asked.
    pub fn changing_calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.0.path("calls")).unwrap();
        self.0.write("calls", "");
        let only_reads =
            |call: &&str| ["cluster list", "kubeconfig get", "--version"].iter().any(|it| call.starts_with(it));
        calls.lines().filter(|call| !only_reads(call)).map(Into::into).collect()
    }

    /// Docker's containers, networks and volumes.
    pub fn objects(&self) -> Vec<String> {
        let folders = ["container", "network", "volume"].map(|kind| self.0.path("docker").join(kind));
        let entries = folders.iter().flat_map(|folder| folder.read_dir().unwrap().flatten());
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }
}

/// As much of an archive as shows which images it holds.
pub fn archive(home: &Cluster, file: &str, tags: Value) -> PathBuf {
    home.write("manifest.json", json!([{"Config": "c.json", "RepoTags": tags, "Layers": []}]).to_string());
    run(&mut home.tool("tar", &format!("-cf ./{file} manifest.json"))).ok();
    home.path(file)
}

/// k3s's kind, with nothing to install its charts.
pub fn define_helm_charts(cluster: &Cluster) {
    cluster.apply(&[crd("helm.cattle.io", "HelmChart", "Namespaced")]);
    cluster.await_crds();
}

/// What k3s's job leaves when it has installed our chart.
pub fn install_balloons(cluster: &Cluster) {
    let marks = json!({"annotations": {"meta.helm.sh/release-name": "k3d-gpu-balloons"}});
    let patch = json!({"kind": "DaemonSet", "metadata": marks, "spec": {"replicas": null}});
    cluster.apply(&[merged(deployment("kube-system", "nri-resource-policy-balloons", 1), patch)]);
}
