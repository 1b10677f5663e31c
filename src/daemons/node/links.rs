//! The firewall knows a pod by the group of its link, which it cannot forge as it could an address.

use std::{fs, path::Path};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;

use crate::{
    api,
    api::keys,
    k8s::{Meta, PodFacts, Typed},
    sys::{programs, progress::say},
};

const ORDINARY: &str = "0";
/// It can only answer, and call the gateway.
pub(super) const SANDBOX: &str = "7";
/// A sandbox of k3d-gpu's pools, which only the node and clients may call.
pub(super) const POOL_SANDBOX: &str = "8";
/// A caller that the profile's NetworkPolicy names.
pub(super) const CLIENT: &str = "9";
const CLIENT_LABEL: &str = "k3d-gpu.io/sandbox-client";
/// The name of the link of each pod that is no sandbox, in a file named by the pod's UID.
const NAMES: &str = "/run/cni/links";

fn group_of(pod: &ObjectMeta) -> &'static str {
    let is_router =
        pod.namespace.as_deref() == Some(api::SYSTEM_NAMESPACE) && pod.label("app") == Some("sandbox-router");
    if pod.label(keys::POOL).is_some() || pod.label(keys::SHARES_POLICY).is_some() {
        POOL_SANDBOX
    } else if api::SANDBOX.controls(pod) || pod.label(keys::NAME_HASH).is_some() {
        SANDBOX
    } else if is_router || pod.label(CLIENT_LABEL) == Some("true") {
        CLIENT
    } else {
        ORDINARY
    }
}

fn set_group(link: &str, group: &str) -> Result<()> {
    programs::output(programs::command("ip")?.args(["link", "set", "dev", link, "group", group])).map(drop)
}

/// For a pod that starts. A sandbox stays one, whatever becomes of its labels.
pub(super) fn add(pod: &ObjectMeta, link: &str) -> Result<()> {
    let group = group_of(pod);
    if [ORDINARY, CLIENT].contains(&group) {
        fs::create_dir_all(NAMES)?;
        fs::write(Path::new(NAMES).join(pod.uid()), link)?;
    }
    if group == ORDINARY { Ok(()) } else { set_group(link, group) }
}

/// Another pod is a client for as long as it has the label.
pub(super) fn follow_labels(pod: &Pod) {
    if !pod.has_ended()
        && let Ok(link) = fs::read_to_string(Path::new(NAMES).join(pod.metadata.uid()))
        && let Err(error) = set_group(&link, group_of(&pod.metadata))
    {
        say(format!("cannot update the firewall for the labels of {}: {error:#}", pod.id()));
    }
}

pub(super) fn forget(pod: &ObjectMeta) {
    // A sandbox has no such file.
    let _ = fs::remove_file(Path::new(NAMES).join(pod.uid()));
}
