//! A controller outside the cluster, and a stand-in for kubelet where pods would be too many to run.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};

use super::{
    api::{ApiClient, ApiError},
    fixtures::*,
    *,
};

const NO_NODE: &str = "stand-in";

/// `program` is a command line, such as `k3d-gpu controller`.
pub fn start(cluster: &Cluster, program: &str, flags: &str) -> Background {
    let line = format!(
        "{program} --extensions --leader-election-namespace=default --metrics-bind-address=0 --health-probe-bind-address=0 {flags}"
    );
    let (program, line) = line.split_once(' ').unwrap();
    let log = std::fs::File::options().create(true).append(true).open(cluster.path("controller.log")).unwrap();
    Background::with_own_streams(cluster.tool(program, line).stderr(log))
}

pub fn builtin() -> String {
    format!("{BINARY} controller")
}

pub fn await_pool(cluster: &Cluster, name: &str, ready: u32) {
    eventually("a full pool", || cluster.get(&format!("swp {name}"))["status"]["readyReplicas"] == ready);
}

/// A template whose pods no scheduler takes, so that only `Kubelet` touches them.
pub fn unscheduled_template(namespace: &str, name: &str) -> Value {
    merged(template(namespace, name), json!({"spec": {"podTemplate": {"spec": {"schedulerName": NO_NODE}}}}))
}

/// For a pod that no kubelet runs. With an address it counts as having a node.
pub async fn set_running(api: &ApiClient, namespace: &str, pod: &str, ready: &str) -> Result<Value, ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/status");
    let conditions = json!([{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": ready}]);
    let status = json!({"status": {"phase": "Running", "podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}], "conditions": conditions}});
    api.merge_patch(&path, &status).await
}

/// Marks each such pod ready at once, until it is dropped.
pub struct Kubelet(tokio::task::JoinHandle<()>);

impl Kubelet {
    pub fn start(cluster: &Cluster) -> Self {
        let api = cluster.api();
        let config = watcher::Config::default().fields(&format!("spec.schedulerName={NO_NODE},status.phase=Pending"));
        let pods = watcher(Api::<Pod>::all(api.client.clone()), config).default_backoff().applied_objects();
        let ready = |pod: Pod, api: ApiClient| async move {
            let _ = set_running(&api, &pod.metadata.namespace.unwrap(), &pod.metadata.name.unwrap(), "True").await;
        };
        Self(
            runtime().spawn(
                pods.filter_map(async |pod| pod.ok()).for_each_concurrent(32, move |pod| ready(pod, api.clone())),
            ),
        )
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}
