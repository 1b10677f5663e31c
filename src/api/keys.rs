//! The keys of labels and annotations, and the environment variables that mark a sandbox's container.

pub(crate) const NAME_HASH: &str = "agents.x-k8s.io/sandbox-name-hash";
pub(crate) const POD_NAME: &str = "agents.x-k8s.io/pod-name";
pub(crate) const ADOPTABLE: &str = "agents.x-k8s.io/adoptable";
pub(crate) const PROPAGATED_LABELS: &str = "agents.x-k8s.io/propagated-labels";
pub(crate) const PROPAGATED_ANNOTATIONS: &str = "agents.x-k8s.io/propagated-annotations";
pub(crate) const TEMPLATE_REF: &str = "agents.x-k8s.io/sandbox-template-ref";
pub(crate) const TEMPLATE_REF_HASH: &str = "agents.x-k8s.io/sandbox-template-ref-hash";
pub(crate) const TEMPLATE_HASH: &str = "agents.x-k8s.io/sandbox-template-hash";
pub(crate) const POD_TEMPLATE_HASH: &str = "agents.x-k8s.io/sandbox-pod-template-hash";
pub(crate) const WARM_POOL: &str = "agents.x-k8s.io/warm-pool-sandbox";
pub(crate) const LAUNCH_TYPE: &str = "agents.x-k8s.io/launch-type";
pub(crate) const CREATED_BY: &str = "agents.x-k8s.io/created-by";
pub(crate) const CLAIM_UID: &str = "agents.x-k8s.io/claim-uid";
pub(crate) const SANDBOX_NAME: &str = "agents.x-k8s.io/sandbox-name";
pub(crate) const FIRST_OBSERVED: &str = "agents.x-k8s.io/controller-first-observed-at";
pub(crate) const FIRST_READY: &str = "agents.x-k8s.io/claim-first-ready-at";
pub(crate) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// On the profile's pods: `efficient` or `any`.
pub(crate) const CORES: &str = "k3d-gpu.io/cores";
/// On a pool's objects and pods: its name.
pub(crate) const POOL: &str = "k3d-gpu.io/pool";
/// On the objects of a pool from a file: the project that the file belongs to.
pub(crate) const PROJECT: &str = "k3d-gpu.io/project";
/// On the objects of a pool that flags describe: those that were given, as JSON.
pub(crate) const FLAGS: &str = "k3d-gpu.io/flags";
/// On a pool's objects: the user who last applied it.
pub(crate) const APPLIED_BY: &str = "k3d-gpu.io/applied-by";
/// On the template of a pool from a file: its packages, as a JSON list.
pub(crate) const PACKAGES: &str = "k3d-gpu.io/packages";
/// Beside it: its `setup` lines, as a JSON list, and the image that they started from, if the file names one.
pub(crate) const SETUP: &str = "k3d-gpu.io/setup";
pub(crate) const BASE_IMAGE: &str = "k3d-gpu.io/base-image";
/// On a pool's objects: its `volumes`, as a JSON list.
pub(crate) const VOLUMES: &str = "k3d-gpu.io/volumes";
/// On the objects of a temporary pool: the pool whose `setup` it runs.
pub(crate) const SETS_UP: &str = "k3d-gpu.io/sets-up";
/// On the pods of the default pools, by which the profile's NetworkPolicy selects them.
pub(crate) const SHARES_POLICY: &str = "k3d-gpu.io/sandbox";
/// On a pool's objects: what it may reach, as JSON. The gateway reads the NetworkPolicy's.
pub(crate) const NETWORK: &str = "k3d-gpu.io/network";
/// An environment variable of the sandbox's own container: the same, as it was when the pod was made. Controllers pass
/// a change of a template's labels and annotations on to claimed sandboxes, and nothing can change a pod's variables.
pub(crate) const NETWORK_VARIABLE: &str = "K3D_GPU_NETWORK";
/// On a pool's NetworkPolicy: what stands for that variable in the pods of version 0.2, which lack it.
pub(crate) const FIRST_NETWORK: &str = "k3d-gpu.io/first-network";
/// On a template that version 0.2 or the shell k3d-gpu made with `--remote`.
pub(crate) const OLD_REMOTE_HOST: &str = "k3d-gpu.io/remote-host";
/// On the pods of a pool that `--allow-open-network` was given for.
pub(crate) const OPEN_NETWORK: &str = "k3d-gpu.io/allow-open-network";
/// On the gateway's pods.
pub(crate) const GATEWAY: &str = "k3d-gpu.io/gateway";
/// On a pod: its limit on processes, which a local node enforces.
pub(crate) const PROCESSES: &str = "k3d-gpu.io/processes";
/// On a claim: the command and the user that made it.
pub(crate) const MADE_BY: &str = "k3d-gpu.io/made-by";
/// On a claim with a chosen name: which run made it.
pub(crate) const REQUEST: &str = "k3d-gpu.io/request";
/// On a kept claim: the UID of the pod that holds its files.
pub(crate) const KEPT_POD: &str = "k3d-gpu.io/kept-pod";
/// Beside it, the container's id, where the files would not outlast that.
pub(crate) const KEPT_CONTAINER: &str = "k3d-gpu.io/kept-container";
/// An environment variable of the sandbox's own container: a hash of all that it is started with. Controllers compare
/// only pod specs, so it must be in there.
pub(crate) const PROFILE_VARIABLE: &str = "K3D_GPU_PROFILE";
/// Another: its disk limit in bytes, to which a local node also holds each job of a batch.
pub(crate) const DISK_VARIABLE: &str = "K3D_GPU_DISK_BYTES";

/// Upstream's label value for a name: 32-bit FNV-1a in hex.
pub(crate) fn hash(text: &str) -> String {
    format!(
        "{:08x}",
        text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    )
}

#[test]
fn hash_is_upstreams() {
    assert_eq!(hash("sandbox-name"), "ab179450");
}
