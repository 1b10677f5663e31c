//! A pool's network: its NetworkPolicy, the variables that point at the gateway, and the check that a sandbox is confined.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    container::Server,
    template::{
        CONTAINER, POD_METADATA, POD_SPEC, append, init_container, literal, merge_at, set_default_variable,
        set_variable,
    },
    wanted::{WantedNetwork, WantedPool},
};
use crate::{
    api,
    api::{GATEWAY_PORT, SANDBOX_GROUP, keys},
    cluster::abilities::Abilities,
    daemons::gateway::{
        endpoint::{Api, BASE_PATH, ModelEndpoint},
        rules::Rules,
    },
    k8s::{Meta, Object, items, text},
};

pub(super) const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const EXEMPTION_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
const EXEMPTIONS: &str = "localhost,127.0.0.1,::1,";
/// A server in the sandbox is also reached by these, and by the pod's own name and address.
const MORE_EXEMPTIONS: &str = "0.0.0.0,::,127.0.0.0/8";
const POD_FIELDS: [(&str, &str); 2] = [("K3D_GPU_POD_NAME", "metadata.name"), ("K3D_GPU_POD_IP", "status.podIP")];
const NODE_JS_VARIABLE: &str = "NODE_USE_ENV_PROXY";
const JAVA_VARIABLE: &str = "JAVA_TOOL_OPTIONS";
const VERSION_VARIABLE: &str = "OPENAI_API_VERSION";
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
pub(super) fn confine(template: &mut Object, network: &WantedNetwork, gateway: Option<IpAddr>, abilities: &Abilities) {
    let endpoint = network.model.as_ref().map(|model| &model.endpoint);
    let record = Rules { model_id: endpoint.map(ModelEndpoint::id), ..network.rules() };
    set_variable(template, keys::NETWORK_VARIABLE, Some(&literal(&json!(record).to_string())));
    template.merge(&json!({"spec": {"networkPolicy": {"egress": []}}}));

    let Some(gateway) = gateway else { return };
    let url = format!("http://{}", SocketAddr::new(gateway, GATEWAY_PORT));
    for name in PROXY_VARIABLES {
        set_variable(template, name, Some(&url));
    }
    let of_field = |(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    append(template, CONTAINER, "env", POD_FIELDS.map(of_field));
    let own = POD_FIELDS.map(|(name, _)| format!("$({name})")).join(",");
    for name in EXEMPTION_VARIABLES {
        set_variable(template, name, Some(&format!("{EXEMPTIONS}{gateway},{MORE_EXEMPTIONS},{own}")));
    }
    if let Some(endpoint) = endpoint {
        let variables = endpoint.api.variables();
        set_variable(template, variables.url, Some(&format!("{url}{BASE_PATH}")));
        set_variable(template, variables.key, Some(PLACEHOLDER));
        if let Some(name) = &endpoint.name {
            set_variable(template, variables.model, Some(&literal(name)));
        }
        if let Some(version) = endpoint.api_version() {
            set_default_variable(template, VERSION_VARIABLE, &literal(&version));
        }
    }
    // Only a local node's gateway takes plain TCP, and so is a DNS server. The policy `None` needs one in any case, and
    // with the pod's own loopback any name fails at once.
    let server = if abilities.is_local() { gateway } else { Ipv4Addr::LOCALHOST.into() };
    merge_at(template, POD_SPEC, &json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [server.to_string()]}}));
    if !abilities.is_local() {
        set_default_variable(template, NODE_JS_VARIABLE, "1");
        set_default_variable(template, JAVA_VARIABLE, &java_options(gateway));
    }
}

fn java_options(gateway: IpAddr) -> String {
    let proxy = |scheme| format!("-D{scheme}.proxyHost={gateway} -D{scheme}.proxyPort={GATEWAY_PORT}");
    format!("{} {} -Dhttp.nonProxyHosts=localhost|127.*|{gateway}", proxy("http"), proxy("https"))
}

/// Whether `confine` set this variable, and not the pool's `env`.
pub(super) fn is_for_gateway(name: &str, value: &str) -> bool {
    let of_sdks = Api::ALL.map(Api::variables);
    match name {
        NODE_JS_VARIABLE => value == "1",
        JAVA_VARIABLE => value.contains(&format!(".proxyPort={GATEWAY_PORT} ")),
        _ if of_sdks.iter().any(|sdk| sdk.url == name) => value.ends_with(&format!(":{GATEWAY_PORT}{BASE_PATH}")),
        _ if of_sdks.iter().any(|sdk| sdk.key == name) => value == PLACEHOLDER,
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
    if context["runAsUser"].as_u64().is_some_and(|id| id > 0) && context["runAsGroup"] == context["runAsUser"] {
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
