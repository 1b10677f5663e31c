//! The four kinds, and the names of an install's objects.

use std::time::Duration;

use kube::api::ObjectMeta;

use super::{
    extensions::{SandboxClaim, SandboxTemplate, SandboxWarmPool},
    keys,
    sandbox::Sandbox,
};
use crate::{
    id::{Id, Kind},
    k8s::{Meta, Source, Typed, kinds},
};

pub(crate) const VERSION: &str = "v1beta1";
const EXTENSIONS: &str = "extensions.agents.x-k8s.io";
pub(crate) const SANDBOX: Kind = Kind::new("agents.x-k8s.io", VERSION, "Sandbox", "sandboxes");
pub(crate) const CLAIM: Kind = Kind::new(EXTENSIONS, VERSION, "SandboxClaim", "sandboxclaims");
pub(crate) const TEMPLATE: Kind = Kind::new(EXTENSIONS, VERSION, "SandboxTemplate", "sandboxtemplates");
pub(crate) const POOL: Kind = Kind::new(EXTENSIONS, VERSION, "SandboxWarmPool", "sandboxwarmpools");
pub(crate) const KINDS: [Kind; 4] = [SANDBOX, CLAIM, TEMPLATE, POOL];

pub(crate) const SYSTEM_NAMESPACE: &str = "agent-sandbox-system";
pub(crate) const CONTROLLER: &str = "agent-sandbox-controller";
pub(crate) const CONTROLLER_LEASE: &str = "a3317529.agent-sandbox.x-k8s.io";
pub(crate) const RUNTIME_PORT: u16 = 8888;
/// Names the router's objects but for its Service, and is the label `app` of its pod.
pub(crate) const ROUTER: &str = "k3d-gpu-router";
pub(crate) const ROUTER_PORT: u16 = 8080;

/// A sandbox's primary group. No account should have it, so that the machine's user 1000 cannot look in through `/proc`.
pub(crate) const SANDBOX_GROUP: u32 = 61_000;

/// For how long a `run` renews its claim. It outlasts a process that is stopped or cut off for well over a minute.
pub(crate) const RUN_TTL: Duration = Duration::from_secs(120);

pub(crate) const PROFILE_NAMESPACE: &str = "agent-sandbox";
/// The folders whose files outlast a restart of a sandbox's container, each with the name of its volume.
pub(crate) const WORK_FOLDERS: [(&str, &str); 2] = [("/app", "k3d-gpu-app"), ("/tmp", "k3d-gpu-tmp")];
/// Holds a `workdir` that is none of those, for a user who may not write in the image.
pub(crate) const WORKDIR_VOLUME: &str = "k3d-gpu-workdir";
/// Programs that are written for E2B count on writing there.
pub(crate) const E2B_HOME: &str = "/home/user";
/// The names of a pool file's `volumes` start so.
pub(crate) const USERS_VOLUME: &str = "k3d-gpu-volume-";
pub(crate) const SHARED_MEMORY_VOLUME: &str = "k3d-gpu-shm";
/// Where a sandbox of another image finds the programs that are copied from the built-in one.
pub(crate) const LENT_TOOLS: &str = "/k3d-gpu/tools";
/// Each of these two names a template and its pool.
pub(crate) const CPU_POOL: &str = "python-ecores";
pub(crate) const GPU_POOL: &str = "python-gpu";
pub(crate) const REMOTE_SECRET: &str = "k3d-gpu-llm";
pub(crate) const SHARED_POLICY: &str = "k3d-gpu-sandboxes";
pub(crate) const GATEWAY_PORT: u16 = 3128;
/// The gateway's other port, which no sandbox should reach.
pub(crate) const BEACON_PORT: u16 = 3129;

pub(crate) fn controller_id() -> Id {
    kinds::DEPLOYMENT.at(SYSTEM_NAMESPACE, CONTROLLER)
}

/// The SDKs know it by this name, so another installer's router has it too.
pub(crate) fn router_service() -> Id {
    kinds::SERVICE.at(SYSTEM_NAMESPACE, "sandbox-router-svc")
}

pub(crate) fn router_deployment() -> Id {
    kinds::DEPLOYMENT.at(SYSTEM_NAMESPACE, ROUTER)
}

pub(crate) fn router_ids() -> [Id; 5] {
    let [role, binding] = [kinds::CLUSTER_ROLE, kinds::CLUSTER_ROLE_BINDING].map(|kind| kind.named(ROUTER));
    [router_deployment(), router_service(), binding, role, kinds::SERVICE_ACCOUNT.at(SYSTEM_NAMESPACE, ROUTER)]
}

/// The NetworkPolicy of a pool whose only way out is the gateway.
pub(crate) fn policy_of_pool(name: &str) -> Id {
    kinds::NETWORK_POLICY.at(PROFILE_NAMESPACE, &format!("k3d-gpu-pool-{name}"))
}

/// It holds the pool's model endpoint and key.
pub(crate) fn secret_of_pool(name: &str) -> Id {
    Id { kind: kinds::SECRET, ..policy_of_pool(name) }
}

/// The profile's NetworkPolicy, which lets the default pools out to public addresses.
pub(crate) fn shared_policy() -> Id {
    kinds::NETWORK_POLICY.at(PROFILE_NAMESPACE, SHARED_POLICY)
}

/// Where version 0.2 and the shell k3d-gpu kept the key of `--remote`.
pub(crate) fn old_remote_secret() -> Id {
    kinds::SECRET.at(PROFILE_NAMESPACE, REMOTE_SECRET)
}

/// Whether a pool file describes the pool that this object or pod is part of.
pub(crate) fn is_from_pool_file(meta: &ObjectMeta) -> bool {
    let is_of_flags = meta.annotation(keys::FLAGS).is_some() || meta.label(keys::SHARES_POLICY).is_some();
    meta.label(keys::POOL).is_some() && !is_of_flags
}

/// Where the gateway runs as a pod, its objects have one name.
pub(crate) fn gateway_id(kind: &Kind) -> Id {
    kind.at(PROFILE_NAMESPACE, "k3d-gpu-gateway")
}

pub(crate) fn gateway_ids() -> [Id; 6] {
    [kinds::NETWORK_POLICY, kinds::SERVICE, kinds::SERVICE_ACCOUNT, kinds::ROLE, kinds::ROLE_BINDING, kinds::DEPLOYMENT]
        .map(|kind| gateway_id(&kind))
}

pub(crate) fn gateway_pods() -> Source {
    Source { labels: keys::GATEWAY.into(), ..Source::within(&kinds::POD, PROFILE_NAMESPACE) }
}

pub(crate) fn crd_id(kind: &Kind) -> Id {
    kinds::CRD.named(&kind.resource())
}

impl Typed for Sandbox {
    const KIND: Kind = SANDBOX;
}

impl Typed for SandboxClaim {
    const KIND: Kind = CLAIM;
}

impl Typed for SandboxTemplate {
    const KIND: Kind = TEMPLATE;
}

impl Typed for SandboxWarmPool {
    const KIND: Kind = POOL;
}
