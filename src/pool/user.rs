//! A pool's `user` and `workdir`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    template::{CONTAINER, POD_SPEC, literal, merge_at, set_default_variable, set_variable},
    volumes::path_in_sandbox,
    wanted::{RunAs, WantedPool, Workdir},
};
use crate::{cluster::abilities::Abilities, k8s::Object};

/// What `apt-get`, `useradd` and `su` need of Docker's defaults. Pod Security's `baseline` allows each.
const CAPABILITIES_OF_ROOT: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
/// Where the server behind the SDK works.
pub(crate) const ROOT_VARIABLE: &str = "SANDBOX_BASE_DIR";
pub(crate) const GIT_VARIABLE: &str = "GIT_CONFIG_SYSTEM";

pub(super) fn parse_user(text: &str) -> Result<RunAs> {
    let id = text.parse::<i32>().ok().and_then(|id| id.try_into().ok()).or((text == "root").then_some(0));
    id.map(RunAs::Id).or((text == "image").then_some(RunAs::Image)).context("write a uid such as 1000, root, or image")
}

pub(super) fn parse_workdir(text: &str) -> Result<Workdir> {
    if text == "image" {
        return Ok(Workdir::Image);
    }
    path_in_sandbox(text).map(Workdir::Path).context("write image for the image's own, or a folder")
}

pub(super) fn set_user(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    let Some(user) = wanted.run_as else { return };
    let id = if let RunAs::Id(id) = user { Some(id) } else { None };
    merge_at(template, POD_SPEC, &json!({"securityContext": {"runAsUser": id, "runAsGroup": id}}));
    if !wanted.may_be_root() {
        return;
    }
    let host_users = abilities.has_user_namespaces(wanted.runtime_class.as_deref()).then_some(false);
    merge_at(template, POD_SPEC, &json!({"securityContext": {"runAsNonRoot": null}, "hostUsers": host_users}));
    let added = Value::from_iter(CAPABILITIES_OF_ROOT.split(' '));
    merge_at(template, CONTAINER, &json!({"securityContext": {"capabilities": {"add": added}}}));
    // It is the account's own, where an image keeps its settings. So git must be told of those that `fill.sh` writes.
    if !wanted.env.contains_key("HOME") {
        set_variable(template, "HOME", None);
    }
    if wanted.sets_up.is_none() && wanted.base_image.is_some() {
        set_default_variable(template, GIT_VARIABLE, "/tmp/.gitconfig");
    }
}

pub(super) fn set_workdir(template: &mut Object, wanted: &WantedPool) {
    let path = match &wanted.workdir {
        None => return,
        Some(Workdir::Path(path)) => Some(path.as_str()),
        Some(Workdir::Image) => None,
    };
    merge_at(template, CONTAINER, &json!({"workingDir": path}));
    set_variable(template, ROOT_VARIABLE, Some(&literal(path.unwrap_or("."))));
}
