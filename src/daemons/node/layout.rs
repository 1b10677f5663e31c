//! The addresses, ports and paths of a local node, which the host's side reads too.

pub(crate) const NODE_ADDRESS: &str = "10.42.0.1";
pub(super) const POD_RANGE: &str = "10.42.0.0/16";
pub(super) const SERVICE_RANGE: &str = "10.43.0.0/16";
pub(crate) const API_SERVICE_ADDRESS: &str = "10.43.0.1";
pub(crate) const API_PORT: u16 = 6443;
pub(super) const ETCD_PORT: u16 = 2379;
/// On the node's loopback: the gateway as containerd's proxy, and as the stand-in for the machine's loopback.
pub(super) const PULL_PORT: u16 = 3130;
pub(super) const REDIRECTED_PULL_PORT: u16 = 3131;
/// On the node's address: the gateway for a sandbox's plain TCP, and as its DNS server.
pub(super) const TCP_PORT: u16 = 3132;
pub(super) const DNS_PORT: u16 = 53;
/// Go sends nothing for the loopback to a proxy, so the firewall redirects it. It knows containerd by this group.
pub(super) const PULLING_GROUP: u32 = 65533;

/// Where the cluster's own processes see its state folder.
pub(super) const INSIDE: &str = "/run/k3d-gpu";
pub(super) const CNI_PLUGINS: &str = "/run/cni/bin";
pub(super) const CNI_CONFIGURATION: &str = "/run/cni/net.d";
pub(crate) const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
pub(super) const CONTAINERD_CONFIGURATION: &str = "/run/containerd.toml";
pub(super) const KUBELET_PODS: &str = "/var/lib/kubelet/pods";

// In the state folder.
/// The file in which the first process names a service that keeps crashing.
pub(crate) const CRASHING: &str = "crashing";
pub(crate) const SERVICES_KUBECONFIG: &str = "pki/services.kubeconfig";
/// The user's variables for proxies and certificates, as a JSON map.
pub(crate) const PROXY_SETTINGS: &str = "proxy.json";
/// The user's logins to registries. kubelet looks for a Docker config of this name in its working directory.
pub(crate) const REGISTRY_LOGINS: &str = "config.json";

pub(crate) const SERVICES_USER: &str = "system:k3d-gpu";
/// The programs that the first process runs. Each has a log of its name.
pub(crate) const SERVICES: [&str; 9] = [
    "etcd",
    "containerd",
    "kube-apiserver",
    "kubelet",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "agent",
    "gateway",
];
