//! What a sandbox needs beyond its NetworkPolicy to be shut in, and to know it before it gets ready.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    serving::Server,
    template::{CONTAINER, POD_MARKS, POD_SPEC, append, init_container, literal, merge_at, set_variable},
    wanted::WantedPool,
};
use crate::{
    api::{SANDBOX_GROUP, keys},
    cluster::abilities::Abilities,
    k8s::{
        json::{items, text},
        object::Object,
    },
};

/// The init container that runs `check_network.sh`.
pub(crate) const CHECK_CONTAINER: &str = "k3d-gpu-check-network";
/// Has the built-in runtime make the same check.
pub(crate) const CHECK_VARIABLE: &str = "SANDBOX_CHECK_NETWORK";
const PING_SYSCTL: &str = "net.ipv4.ping_group_range";

pub(super) fn fit(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    hide_from_machines_users(template);
    if wanted.network.may_be_open {
        merge_at(template, POD_MARKS, &json!({"annotations": {keys::OPEN_NETWORK: "true"}}));
        return;
    }
    let container = template.at(CONTAINER).clone();
    // A local node's firewall stands before a pod starts, so there is nothing to wait for, and a container would double
    // the time of a start.
    let server = Server::of(Some(text(&container["image"])), abilities);
    let has_our_runtime = server == Server::BuiltIn || (server == Server::Lent && wanted.is_from_file());
    if abilities.is_local() && has_our_runtime {
        set_variable(template, CHECK_VARIABLE, Some("true"));
        return;
    }
    let image = abilities.builtin().map_or_else(|| container["image"].clone(), |images| images.runtime.into());
    let check = json!({
        "name": CHECK_CONTAINER,
        "image": image,
        "command": ["sh", "-c", literal(include_str!("check_network.sh"))],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    append(template, POD_SPEC, "initContainers", [init_container(&container, check)]);
    if !abilities.is_local() {
        forbid_ping(template);
    }
}

/// The kernel shows a process's files and variables in `/proc` to whoever has its user and its primary group.
fn hide_from_machines_users(template: &mut Object) {
    let pointer = format!("{POD_SPEC}/securityContext");
    let context = template.at(&pointer).clone();
    if context["runAsUser"].is_number() && context["runAsGroup"] == context["runAsUser"] {
        merge_at(template, &pointer, &json!({"runAsGroup": SANDBOX_GROUP}));
        append(template, &pointer, "supplementalGroups", [context["runAsGroup"].clone()]);
    }
}

/// kube-router, which k3s embeds, lets echo requests pass every policy from 2.6 on.
fn forbid_ping(template: &mut Object) {
    let mut sysctls = items(&template.at(POD_SPEC)["securityContext"]["sysctls"]).to_vec();
    if sysctls.iter().all(|sysctl| sysctl["name"] != PING_SYSCTL) {
        sysctls.push(json!({"name": PING_SYSCTL, "value": "1 0"}));
        merge_at(template, POD_SPEC, &json!({"securityContext": {"sysctls": sysctls}}));
    }
}

/// An API server may have a public address, which rules for the internet must leave out for the check to hold.
pub(super) fn exclude_api_server(egress: &mut Value, addresses: &[IpAddr]) {
    let rules = egress.as_array_mut().into_iter().flatten();
    let peers = rules.filter_map(|rule| rule.get_mut("to")?.as_array_mut()).flatten();
    for block in peers.filter_map(|peer| peer.get_mut("ipBlock")) {
        let range = text(&block["cidr"]).parse::<IpNet>();
        let Some(all) = range.ok().filter(|range| range.prefix_len() == 0) else { continue };
        let within = addresses.iter().filter(|address| all.contains(*address));
        let more = Vec::from_iter(within.map(|address| json!(IpNet::from(*address).to_string())));
        if !more.is_empty() {
            block["except"] = [items(&block["except"]), &more].concat().into();
        }
    }
}
