//! A pool's network: its NetworkPolicy, the variables that point at the gateway, and the check that a sandbox is confined.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    container::Server,
    template::{CONTAINER, POD_METADATA, POD_SPEC, append, init_container, literal, merge_at, set_variable},
    wanted::{WantedNetwork, WantedPool},
};
use crate::{
    api,
    api::{GATEWAY_PORT, SANDBOX_GROUP, keys},
    cluster::abilities::Abilities,
    daemons::gateway::{
        endpoint::{BASE_PATH, KEY, MODEL, ModelEndpoint, URL},
        rules::Rules,
    },
    k8s::{Meta, Object, items, text},
};

pub(super) const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const EXEMPTION_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
const EXEMPTIONS: &str = "localhost,127.0.0.1,::1,";
pub(super) const MODEL_VARIABLES: [&str; 2] = [URL, KEY];
const PLACEHOLDER: &str = "k3d-gpu-adds-the-key";
/// The init container that runs `check_network.sh`.
pub(crate) const CHECK_CONTAINER: &str = "k3d-gpu-check-network";
/// Has the built-in runtime make the same check.
pub(crate) const CHECK_VARIABLE: &str = "SANDBOX_CHECK_NETWORK";
const PING_SYSCTL: &str = "net.ipv4.ping_group_range";

/// It lets in whom `ingress` names, and lets out only to the gateway, where that is a pod.
pub(super) fn policy(wanted: &WantedPool, ingress: &Value, abilities: &Abilities) -> Object {
    let spec = json!({"podSelector": {"matchLabels": {keys::POOL: wanted.name}}, "policyTypes": ["Ingress", "Egress"]});
    let mut policy = Object::new(api::policy_of_pool(&wanted.name), json!({"spec": spec}));
    policy.merge(&json!({"spec": {"ingress": ingress}}));
    if !wanted.network.is_empty() && !abilities.is_local() {
        let gateway = json!({"podSelector": {"matchLabels": {keys::GATEWAY: "true"}}});
        let egress = json!([{"to": [gateway], "ports": [{"protocol": "TCP", "port": GATEWAY_PORT}]}]);
        policy.merge(&json!({"spec": {"egress": egress}}));
    }
    if !wanted.network.first_rules.is_empty() {
        policy.meta.set_annotation(keys::FIRST_NETWORK, &json!(wanted.network.first_rules).to_string());
    }
    policy
}

/// For a pool that is not public. Without a `gateway`, its sandboxes are told of none.
pub(super) fn confine(template: &mut Object, network: &WantedNetwork, gateway: Option<IpAddr>) {
    let endpoint = network.model.as_ref().map(|model| &model.endpoint);
    let record = Rules { model_id: endpoint.map(ModelEndpoint::id), ..network.rules() };
    set_variable(template, keys::NETWORK_VARIABLE, Some(&literal(&json!(record).to_string())));
    template.merge(&json!({"spec": {"networkPolicy": {"egress": []}}}));

    let Some(gateway) = gateway else { return };
    let url = format!("http://{}", SocketAddr::new(gateway, GATEWAY_PORT));
    for name in PROXY_VARIABLES {
        set_variable(template, name, Some(&url));
    }
    for name in EXEMPTION_VARIABLES {
        set_variable(template, name, Some(&format!("{EXEMPTIONS}{gateway}")));
    }
    if let Some(endpoint) = endpoint {
        set_variable(template, URL, Some(&format!("{url}{BASE_PATH}")));
        set_variable(template, KEY, Some(PLACEHOLDER));
        if let Some(name) = &endpoint.name {
            set_variable(template, MODEL, Some(&literal(name)));
        }
    }
    // The policy `None` needs a server; with this one, any name fails at once.
    merge_at(template, POD_SPEC, &json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}));
}

/// Whether `confine` set this variable, and not the pool's `env`.
pub(super) fn is_for_gateway(name: &str, value: &str) -> bool {
    match name {
        URL => value.ends_with(&format!(":{GATEWAY_PORT}{BASE_PATH}")),
        KEY => value == PLACEHOLDER,
        _ if PROXY_VARIABLES.contains(&name) => value.ends_with(&format!(":{GATEWAY_PORT}")),
        _ => EXEMPTION_VARIABLES.contains(&name) && value.starts_with(EXEMPTIONS),
    }
}

/// What a sandbox needs beyond its NetworkPolicy to be confined, and to know it before it gets ready.
pub(super) fn check_at_start(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    hide_from_machines_users(template);
    if wanted.network.may_be_open {
        merge_at(template, POD_METADATA, &json!({"annotations": {keys::OPEN_NETWORK: "true"}}));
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
