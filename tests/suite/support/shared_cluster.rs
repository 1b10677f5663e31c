//! Clusters that serve one test after another, since a reset takes a fraction of the CPU time of a start.

use std::{fs, ops::Deref, sync::Mutex};

use super::{
    baseline::{Node, Objects},
    *,
};

const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/agent-sandbox/networkpolicies";
const CONTROLLER_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/agent-sandbox-system/leases";
const TUNED_TOOLS: &str = "tuned-tools";

/// Each is still as its last test left it. Their watchdogs take them down when this program ends.
static IDLE: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

/// A cluster that is this test's alone until it is dropped, with an empty home and nothing left of earlier tests.
///
/// A test that stops the cluster, changes its hardware or fills it with objects uses `Cluster::up` instead.
pub struct SharedCluster(Option<Reusable>);

impl SharedCluster {
    /// As `up` leaves it.
    pub fn empty() -> Self {
        Self::take(false)
    }

    /// With the built-in controller and the namespace for pools, but no pool.
    pub fn with_controller() -> Self {
        let mut shared = Self::take(true);
        shared.0.as_mut().unwrap().ensure_controller();
        shared
    }

    pub fn with_sandboxes(flags: &str) -> Self {
        let cluster = Self::with_controller();
        cluster.sandbox_up(flags);
        cluster
    }

    pub fn for_many_installs() -> Self {
        let cluster = Self::empty();
        cluster.make_installs_cheap();
        cluster
    }

    fn take(keep_controller: bool) -> Self {
        while let Some(mut reusable) = take_idle(keep_controller) {
            match reusable.reset(keep_controller) {
                Ok(()) => return Self(Some(reusable)),
                Err(error) => tell(&format!("a shared cluster is replaced: {error:#}")),
            }
        }
        Self(Some(Reusable::start()))
    }
}

/// If possible, one that already has the controller or already lacks it.
fn take_idle(with_controller: bool) -> Option<Reusable> {
    let mut idle = IDLE.lock().unwrap();
    let suitable = idle.iter().position(|reusable| reusable.with_controller.is_some() == with_controller);
    (!idle.is_empty()).then(|| idle.remove(suitable.unwrap_or(0)))
}

impl Deref for SharedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.as_ref().unwrap().cluster
    }
}

impl Drop for SharedCluster {
    fn drop(&mut self) {
        // The cluster of a failed test goes down with it.
        if !std::thread::panicking() {
            IDLE.lock().unwrap().extend(self.0.take());
        }
    }
}

struct Reusable {
    cluster: Cluster,
    node: Node,
    empty: Objects,
    /// `None` unless `ensure_controller` made the present install.
    with_controller: Option<Objects>,
}

impl Reusable {
    fn start() -> Self {
        let cluster = Cluster::planned();
        write_tuned_tools(&cluster.path(TUNED_TOOLS));
        cluster.start(&cluster.path(TUNED_TOOLS));
        let empty = Objects::settled(&cluster);
        Self { node: Node::read(&cluster).unwrap(), empty, with_controller: None, cluster }
    }

    fn ensure_controller(&mut self) {
        if self.with_controller.is_some() {
            return;
        }
        let cluster = &self.cluster;
        cluster.up_pools("first.yaml", json!({"first": {"replicas": 0}}), "").ok();
        cluster.k3d("sandbox down --pool first").ok();
        // The garbage collector may not know the new kinds yet.
        cluster.request(http::Method::DELETE, POLICIES, None).unwrap();
        eventually("a leader", || !cluster.collection(CONTROLLER_LEASES).is_empty());
        self.with_controller = Some(Objects::settled(cluster));
        fs::remove_file(cluster.path("first.yaml")).unwrap();
    }

    fn reset(&mut self, keep_controller: bool) -> anyhow::Result<()> {
        self.node.restore(&self.cluster)?;
        let api = self.cluster.api();
        // A controller that the last test changed goes too.
        self.with_controller.take_if(|objects| !keep_controller || block_on(objects.restore(&api)).is_err());
        if self.with_controller.is_none() {
            block_on(self.empty.restore(&api))?;
        }
        clear_except(self.cluster.home.path(), &["state", TUNED_TOOLS])?;
        clear_except(&self.cluster.path("state"), &["clusters"])?;
        // Tests read these whole, again and again.
        self.cluster.audit_logs().iter().try_for_each(|log| fs::write(log, ""))?;
        Ok(())
    }
}

/// A tools folder whose services trade memory and durability for CPU time. They are the same programs with the same flags.
fn write_tuned_tools(folder: &Path) {
    for service in ["etcd", "containerd", "kube-apiserver", "kubelet", "kube-controller-manager"] {
        let program = which::which_in(service, Some(search_path()), "/").expect("scripts/setup --dev installs it");
        let line = format!(r#"GOGC=200 ETCD_UNSAFE_NO_FSYNC=true exec '{}' "$@""#, program.display());
        script(&folder.join("bin").join(service), &line);
    }
    // k3d-gpu finds the other programs on PATH.
    for name in ["bin/crun", "lib"] {
        std::os::unix::fs::symlink(tools().join(name), folder.join(name)).unwrap();
    }
}

fn clear_except(folder: &Path, kept: &[&str]) -> std::io::Result<()> {
    for entry in folder.read_dir()?.flatten().filter(|entry| kept.iter().all(|name| entry.file_name() != *name)) {
        let remove = if entry.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
        remove(entry.path())?;
    }
    Ok(())
}
