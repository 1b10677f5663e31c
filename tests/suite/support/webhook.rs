//! A real mutating webhook, on the loopback of the cluster's own network.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

/// It sees each create, and k3d-gpu's own updates.
pub fn start(cluster: &Cluster, resources: &[&str], patches: Value) -> Background {
    let is_ours = "has(request.options.fieldManager) && request.options.fieldManager == 'k3d-gpu'";
    start_when(cluster, &format!("request.operation == 'CREATE' || ({is_ours})"), resources, patches)
}

/// `patches` maps kinds to JSON patches, for the requests in the two namespaces of which `when` holds.
pub fn start_when(cluster: &Cluster, when: &str, resources: &[&str], patches: Value) -> Background {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let identity = cluster.write("webhook.pem", made.cert.pem() + &made.signing_key.serialize_pem());
    let mut command = cluster.in_its_network("/usr/bin/python3 -c");
    let mut server = Background::start(command.arg(include_str!("webhook.py")).arg(patches.to_string()).arg(identity));
    let url = format!("https://127.0.0.1:{}", server.first_line());
    let hook = json!({
        "name": "hook.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(made.cert.pem())},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]}],
        "matchConditions": [
            {"name": "where", "expression": "request.namespace.startsWith('agent-sandbox')"},
            {"name": "when", "expression": when},
        ],
    });
    let kind = "MutatingWebhookConfiguration";
    cluster.apply(&[
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "hook"}, "webhooks": [hook]}),
    ]);
    server
}
