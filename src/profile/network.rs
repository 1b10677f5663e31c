//! Points sandboxes at the gateway. Its rules stand on a pool's objects and not in its pods, so a change reaches sandboxes
//! that run.

use std::net::{IpAddr, SocketAddr};

use serde_json::json;

use super::template::{POD_SPEC, merge_at, set_variable};
use crate::{
    api::{GATEWAY_PORT, keys},
    gateway::{
        endpoint::{BASE_PATH, KEY, URL},
        rules::Rules,
    },
    k8s::{meta::Meta, object::Object},
};

pub(super) const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
pub(super) const EXEMPTION_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
pub(super) const MODEL_VARIABLES: [&str; 2] = [URL, KEY];
const PLACEHOLDER: &str = "k3d-gpu-adds-the-key";

pub(super) fn state_rules(object: &mut Object, rules: &Rules) {
    if !rules.is_empty() {
        object.meta.set_annotation(keys::NETWORK, &json!(rules).to_string());
    }
}

/// For a pool's NetworkPolicy, where the gateway is a pod.
pub(super) fn open_to_gateway(policy: &mut Object) {
    let gateway = json!({"podSelector": {"matchLabels": {keys::GATEWAY: "true"}}});
    policy
        .merge(&json!({"spec": {"egress": [{"to": [gateway], "ports": [{"protocol": "TCP", "port": GATEWAY_PORT}]}]}}));
}

pub(super) fn remove_dns(template: &mut Object) {
    // The policy `None` needs a server; with this one, any name fails at once.
    merge_at(template, POD_SPEC, &json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}));
}

pub(super) fn point_at_gateway(template: &mut Object, gateway: IpAddr, has_model: bool) {
    let url = format!("http://{}", SocketAddr::new(gateway, GATEWAY_PORT));
    for name in PROXY_VARIABLES {
        set_variable(template, name, Some(&url));
    }
    for name in EXEMPTION_VARIABLES {
        set_variable(template, name, Some(&format!("localhost,127.0.0.1,::1,{gateway}")));
    }
    if has_model {
        set_variable(template, URL, Some(&format!("{url}{BASE_PATH}")));
        set_variable(template, KEY, Some(PLACEHOLDER));
    }
    remove_dns(template);
}
