//! A pool's network: its NetworkPolicy, and the variables that point its sandboxes at the gateway.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::{
    template::{POD_SPEC, literal, merge_at, set_variable},
    wanted::{WantedNetwork, WantedPool},
};
use crate::{
    api::{self, GATEWAY_PORT, keys},
    cluster::abilities::Abilities,
    gateway::{
        endpoint::{BASE_PATH, KEY, MODEL, ModelEndpoint, URL},
        rules::Rules,
    },
    k8s::{meta::Meta, object::Object},
};

pub(super) const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const EXEMPTION_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
const EXEMPTIONS: &str = "localhost,127.0.0.1,::1,";
pub(super) const MODEL_VARIABLES: [&str; 2] = [URL, KEY];
const PLACEHOLDER: &str = "k3d-gpu-adds-the-key";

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
