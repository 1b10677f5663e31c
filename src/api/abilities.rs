//! The node labels and annotations that show what a cluster can do. The node's own code writes some of them, so they
//! stand below `cluster/abilities.rs`, which reads them.

use k8s_openapi::api::core::v1::Node;

use crate::k8s::NodeExt;

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const DISK: &str = "ephemeral-storage";
/// Each names a RuntimeClass and, on a local node, the runtime handler that it chooses.
pub(crate) const EFFICIENT_CLASS: &str = "efficient";
pub(crate) const NVIDIA_CLASS: &str = "nvidia";

// Labels of a node.
pub(crate) const DRIVER: &str = "k3d-gpu.io/driver";
pub(crate) const HYBRID: &str = "k3d-gpu.io/hybrid-cpu";

// Annotations of a node.
pub(crate) const EFFICIENT_CPUS: &str = "k3d-gpu.io/efficient-cpus";
pub(crate) const DISK_GUARD: &str = "k3d-gpu.io/disk-guard";
pub(crate) const CONTROLLER_IMAGE: &str = "k3d-gpu.io/controller-image";
pub(crate) const RUNTIME_IMAGE: &str = "k3d-gpu.io/runtime-image";
/// The runtime image again, if it can serve a pool from a file. A release without pool files renews only the annotation above.
pub(crate) const POOL_IMAGE: &str = "k3d-gpu.io/pool-image";
pub(crate) const PROCESS_GUARD: &str = "k3d-gpu.io/process-guard";
/// All of a sandbox's files outlast its container. The pods of pools have it too, as `true` or `false`.
pub(crate) const KEEPS_FILES: &str = "k3d-gpu.io/keeps-files";
/// The command line, as a JSON list, that loads an archive from stdin when it is run on the node.
pub(crate) const IMAGE_LOADER: &str = "k3d-gpu.io/image-loader";
/// The address of the gateway that a local node runs itself.
pub(crate) const GATEWAY: &str = "k3d-gpu.io/gateway";
/// The address at which a k3d node reaches the machine that runs Docker.
pub(crate) const MACHINE_ADDRESS: &str = "k3d-gpu.io/machine-address";
/// The machine's folders that a k3d node has, as a JSON list of Docker's `HOST:NODE:MODE`.
pub(crate) const FOLDERS: &str = "k3d-gpu.io/folders";
/// With a hash of an image's name after it: a digest that changes when `image import` loads another under that name.
pub(crate) const IMPORT: &str = "k3d-gpu.io/import-";
/// Why a local node offers none of its GPUs.
pub(crate) const GPUS_WITHDRAWN: &str = "k3d-gpu.io/gpus-withdrawn";
pub(crate) const GPU_SHARE: &str = "k3d-gpu.io/gpu-share";

/// The most processes and threads in one pod, on the clusters that k3d-gpu makes.
pub(crate) const PROCESSES_IN_A_POD: u32 = 2048;

pub(crate) fn gpus_of(node: &Node) -> u32 {
    node.allocatable(GPU).and_then(|count| count.parse().ok()).unwrap_or(0)
}
