//! The built-in kinds that k3d-gpu names.

use crate::id::Kind;

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
pub(crate) const NAMESPACE: Kind = Kind::new("", "v1", "Namespace", "namespaces");
pub(crate) const NODE: Kind = Kind::new("", "v1", "Node", "nodes");
pub(crate) const POD: Kind = Kind::new("", "v1", "Pod", "pods");
pub(crate) const SECRET: Kind = Kind::new("", "v1", "Secret", "secrets");
pub(crate) const SERVICE: Kind = Kind::new("", "v1", "Service", "services");
pub(crate) const SERVICE_ACCOUNT: Kind = Kind::new("", "v1", "ServiceAccount", "serviceaccounts");
pub(crate) const VOLUME_CLAIM: Kind = Kind::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub(crate) const VOLUME: Kind = Kind::new("", "v1", "PersistentVolume", "persistentvolumes");
pub(crate) const CONFIG_MAP: Kind = Kind::new("", "v1", "ConfigMap", "configmaps");
pub(crate) const LIMIT_RANGE: Kind = Kind::new("", "v1", "LimitRange", "limitranges");
pub(crate) const EVENTS: [Kind; 2] =
    [Kind::new("", "v1", "Event", "events"), Kind::new("events.k8s.io", "v1", "Event", "events")];
pub(crate) const DEPLOYMENT: Kind = Kind::new("apps", "v1", "Deployment", "deployments");
pub(crate) const STATEFUL_SET: Kind = Kind::new("apps", "v1", "StatefulSet", "statefulsets");
pub(crate) const DAEMON_SET: Kind = Kind::new("apps", "v1", "DaemonSet", "daemonsets");
pub(crate) const CRD: Kind =
    Kind::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
pub(crate) const CLUSTER_ROLE: Kind = Kind::new(RBAC, "v1", "ClusterRole", "clusterroles");
pub(crate) const CLUSTER_ROLE_BINDING: Kind = Kind::new(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings");
pub(crate) const ROLE: Kind = Kind::new(RBAC, "v1", "Role", "roles");
pub(crate) const ROLE_BINDING: Kind = Kind::new(RBAC, "v1", "RoleBinding", "rolebindings");
pub(crate) const SERVICE_RANGE: Kind = Kind::new("networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs");
pub(crate) const ENDPOINT_SLICE: Kind = Kind::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
pub(crate) const LEASE: Kind = Kind::new("coordination.k8s.io", "v1", "Lease", "leases");
pub(crate) const NETWORK_POLICY: Kind = Kind::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
pub(crate) const RUNTIME_CLASS: Kind = Kind::new("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
pub(crate) const POLICY: Kind = Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub(crate) const POLICY_BINDING: Kind =
    Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

pub(crate) const WORKLOADS: [Kind; 8] = [
    POD,
    DEPLOYMENT,
    STATEFUL_SET,
    DAEMON_SET,
    Kind::new("apps", "v1", "ReplicaSet", "replicasets"),
    Kind::new("", "v1", "ReplicationController", "replicationcontrollers"),
    Kind::new("batch", "v1", "Job", "jobs"),
    Kind::new("batch", "v1", "CronJob", "cronjobs"),
];
