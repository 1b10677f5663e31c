//! The CRDs, generated from the types. k8s-openapi's schemas lack list types and defaults, so they are added here.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    extensions::{SandboxClaim, SandboxTemplate, SandboxWarmPool},
    sandbox::Sandbox,
};
use crate::k8s::json::text;

/// Each table is matched against the end of a field's path, such as `.spec.podTemplate.spec.volumes`.
const LIST_KEYS: &[(&str, &[&str])] = &[
    (".containers", &["name"]),
    (".initContainers", &["name"]),
    (".ephemeralContainers", &["name"]),
    ("ontainers.env", &["name"]),
    ("ontainers.ports", &["containerPort", "protocol"]),
    (".volumeMounts", &["mountPath"]),
    (".volumeDevices", &["devicePath"]),
    (".resources.claims", &["name"]),
    (".hostAliases", &["ip"]),
    (".imagePullSecrets", &["name"]),
    (".resourceClaims", &["name"]),
    (".schedulingGates", &["name"]),
    (".topologySpreadConstraints", &["topologyKey", "whenUnsatisfiable"]),
    (".volumes", &["name"]),
];
const SETS: &[&str] = &[".exitCodes.values"];
const UNTYPED_LISTS: &[&str] = &[".conditions", ".podIPs", ".networkPolicy.ingress", ".networkPolicy.egress"];

/// References to a Secret or ConfigMap: each is replaced whole, and its `name` defaults to empty.
const REFERENCES: &[&str] = &[
    ".configMapKeyRef",
    ".secretKeyRef",
    ".configMapRef",
    "ecretRef",
    ".configMap",
    ".sources.secret",
    ".imagePullSecrets",
];
const OTHER_REFERENCES: &[&str] = &[".fieldRef", ".resourceFieldRef", ".fileKeyRef", ".dataSource"];
const SELECTORS: &[&str] = &[
    ".labelSelector",
    ".namespaceSelector",
    ".podSelector",
    ".selector",
    ".nodeSelector",
    ".nodeSelectorTerms",
    ".preference",
    ".nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution",
];
const DEFAULTS: &[(&str, &str)] = &[
    ("ontainers.ports.protocol", "TCP"),
    (".grpc.service", ""),
    (".azureDisk.fsType", "ext4"),
    (".iscsi.iscsiInterface", "default"),
    (".rbd.keyring", "/etc/ceph/keyring"),
    (".rbd.pool", "rbd"),
    (".rbd.user", "admin"),
    (".scaleIO.fsType", "xfs"),
    (".scaleIO.storageMode", "ThinProvisioned"),
];
const FALSE_BY_DEFAULT: &[&str] = &[".fileKeyRef.optional", ".azureDisk.readOnly"];
const QUANTITIES: &[&str] = &[".limits", ".requests", ".overhead", ".divisor", ".sizeLimit"];
/// One quantity that is not one would stop upstream's controller from listing the whole kind.
const QUANTITY: &str = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$";

pub fn all() -> Vec<Value> {
    let mut crds =
        [Sandbox::crd(), SandboxClaim::crd(), SandboxTemplate::crd(), SandboxWarmPool::crd()].map(|crd| json!(crd));
    for crd in &mut crds {
        crd["spec"]["names"]["listKind"] = format!("{}List", text(&crd["spec"]["names"]["kind"])).into();
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        refine(schema, "");
        for (field, kind) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
            schema["properties"][field] = json!({"type": kind});
        }
    }
    let sandbox = &mut crds[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    sandbox["x-kubernetes-validations"] = json!([{
        "rule": "!has(self.spec.service) || !self.spec.service || size(self.metadata.name) <= 63",
        "message": "with service: true the name must be at most 63 characters",
    }]);
    sandbox["properties"]["spec"]["x-kubernetes-validations"] = json!([{
        "rule": "has(oldSelf.volumeClaimTemplates) ? has(self.volumeClaimTemplates) && \
                 self.volumeClaimTemplates == oldSelf.volumeClaimTemplates : !has(self.volumeClaimTemplates)",
        "message": "volumeClaimTemplates is immutable",
    }]);
    crds.into()
}

fn refine(schema: &mut Value, path: &str) {
    let Some(fields) = schema.as_object_mut() else { return };
    // Descriptions would make the CRDs too large for `kubectl apply`.
    fields.retain(|key, _| !["description", "title", "nullable"].contains(&key.as_str()));
    for (name, field) in fields.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        refine(field, &format!("{path}.{name}"));
    }
    for nested in ["items", "additionalProperties"] {
        fields.get_mut(nested).into_iter().for_each(|nested| refine(nested, path));
    }
    let within = |table: &[&str]| table.iter().any(|suffix| path.ends_with(suffix));
    if let Some(minimum) = schema["minimum"].as_f64() {
        schema["minimum"] = (minimum as i64).into();
    }
    if schema["x-kubernetes-int-or-string"] == true && within(QUANTITIES) {
        schema["pattern"] = QUANTITY.into();
    }
    if let Some((_, default)) = DEFAULTS.iter().find(|(suffix, _)| path.ends_with(suffix)) {
        schema["default"] = (*default).into();
    } else if within(FALSE_BY_DEFAULT) {
        schema["default"] = false.into();
    }
    if schema["type"] == "array" && !within(UNTYPED_LISTS) {
        schema["x-kubernetes-list-type"] = if within(SETS) { "set" } else { "atomic" }.into();
        if let Some((_, keys)) = LIST_KEYS.iter().find(|(suffix, _)| path.ends_with(suffix)) {
            schema["x-kubernetes-list-type"] = "map".into();
            schema["x-kubernetes-list-map-keys"] = json!(keys);
        }
    }
    if schema["type"] == "object" && (within(REFERENCES) || within(OTHER_REFERENCES) || within(SELECTORS)) {
        schema["x-kubernetes-map-type"] = "atomic".into();
    }
    if schema["type"] == "object" && within(REFERENCES) {
        schema["properties"]["name"]["default"] = "".into();
        if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
            required.retain(|name| name != "name");
        }
    }
    if path.ends_with(".volumeClaimTemplate.metadata") {
        *schema = json!({"type": "object"});
    }
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|key, value| key != "required" || *value != json!([]));
    }
}
