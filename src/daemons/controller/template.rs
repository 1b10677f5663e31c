//! A SandboxTemplate's label and NetworkPolicy.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    action::{Action, Verb, difference},
    cache::Key,
    queue::Requeue,
    resources::Policy,
    shared::Shared,
};
use crate::{
    api,
    api::{Management, SandboxTemplate, keys},
    k8s::{Meta, Typed, covers, kinds},
};

pub(super) async fn reconcile(shared: &Shared, key: Key) -> Result<Requeue> {
    let Some(template) = shared.caches.templates.live(&key) else {
        return Ok(None);
    };
    let policy = shared.caches.policies.get(&key.sibling(&policy_name(&template)));
    shared.perform_all(decide(&template, policy.as_deref())?).await?;
    Ok(None)
}

fn policy_name(template: &SandboxTemplate) -> String {
    format!("{}-network-policy", template.name())
}

pub(super) fn decide(template: &SandboxTemplate, policy: Option<&Policy>) -> Result<Vec<Action>> {
    let hash = keys::hash(template.name());
    if template.metadata.label(keys::TEMPLATE_REF_HASH) != Some(&hash) {
        return Ok(vec![Action::patch_any_version(
            template,
            Verb::Patch,
            json!({"metadata": {"labels": {keys::TEMPLATE_REF_HASH: hash}}}),
        )]);
    }
    let owned = |policy: &Policy| policy.metadata.controller() == Some(template.metadata.uid());
    let name = policy_name(template);
    let spec = policy_spec(template, &hash);
    Ok(Vec::from_iter(match (template.spec.network_policy_management, policy) {
        (Management::Unmanaged, policy) => {
            policy.filter(|it| owned(it) && !it.metadata.terminating()).map(Action::delete)
        }
        (Management::Managed, None) => {
            Some(Action::create(template, &kinds::NETWORK_POLICY, &name, json!({"spec": spec})))
        }
        (Management::Managed, Some(policy)) if !owned(policy) => bail!("NetworkPolicy {name} is not this template's"),
        (Management::Managed, Some(policy)) if covers(&policy.spec, &spec) && covers(&spec, &policy.spec) => None,
        (Management::Managed, Some(policy)) => {
            Some(Action::patch(policy, json!({"spec": difference(&policy.spec, &spec)})))
        }
    }))
}

fn policy_spec(template: &SandboxTemplate, hash: &str) -> Value {
    let mut spec = match &template.spec.network_policy {
        Some(rules) => {
            json!({"ingress": rules.ingress.as_deref().unwrap_or_default(), "egress": rules.egress.as_deref().unwrap_or_default()})
        }
        None => json!({
            "ingress": [{"from": [{
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": api::SYSTEM_NAMESPACE}},
                "podSelector": {"matchLabels": {"app": "sandbox-router"}},
            }]}],
            "egress": [{"to": [
                {"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"]}},
                {"ipBlock": {"cidr": "::/0", "except": ["fc00::/7", "fe80::/10"]}},
            ]}],
        }),
    };
    // The server fills in the protocol, which would otherwise read as drift for ever.
    for side in ["ingress", "egress"] {
        let rules = spec[side].as_array_mut().into_iter().flatten();
        for port in
            rules.filter_map(|rule| rule.get_mut("ports")?.as_array_mut()).flatten().filter_map(Value::as_object_mut)
        {
            port.entry("protocol").or_insert("TCP".into());
        }
    }
    spec["podSelector"] = json!({"matchLabels": {keys::TEMPLATE_REF_HASH: hash}});
    spec["policyTypes"] = json!(["Ingress", "Egress"]);
    spec
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemons::controller::fixtures::*;

    #[test]
    fn a_template_keeps_its_own_policy_and_touches_no_other() {
        assert_eq!(summary(&decide(&template(same()), None).unwrap()), "Patch SandboxTemplate template");

        let hash = keys::hash("template");
        let policy =
            |owner, drift| Some(object("p", &[owned_by(owner), spec(policy_spec(&template(same()), &hash)), drift]));
        let opened = || spec(json!({"egress": [{}]}));
        for (management, found, expected) in [
            ("Managed", None, "Create NetworkPolicy template-network-policy"),
            ("Managed", policy("template", same()), ""),
            ("Managed", policy("template", opened()), "Patch NetworkPolicy p"),
            ("Managed", policy("other", same()), "refused"),
            ("Unmanaged", None, ""),
            ("Unmanaged", policy("template", same()), "Delete NetworkPolicy p"),
            ("Unmanaged", policy("template", going()), ""),
            ("Unmanaged", policy("other", same()), ""),
        ] {
            let labels = json!({keys::TEMPLATE_REF_HASH: hash});
            let template =
                template(json!({"metadata": {"labels": labels}, "spec": {"networkPolicyManagement": management}}));
            let writes = decide(&template, found.as_deref()).map_or("refused".into(), |actions| summary(&actions));
            assert_eq!(writes, expected, "{management} {found:?}");
        }
    }
}
