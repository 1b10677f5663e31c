//! The CRDs, generated from the types. k8s-openapi's schemas lack list types and defaults, so they are added here.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    extensions::{SandboxClaim, SandboxTemplate, SandboxWarmPool},
    sandbox::Sandbox,
};
use crate::k8s::text;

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

pub(crate) fn all() -> Vec<Value> {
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

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, fs, path::Path};

    use serde_json::{Value, json};

    use crate::{
        fixtures::*,
        k8s::{items, text},
    };

    const COMPARED: [&str; 9] = [
        "type",
        "format",
        "default",
        "enum",
        "minimum",
        "x-kubernetes-list-type",
        "x-kubernetes-list-map-keys",
        "x-kubernetes-map-type",
        "required",
    ];

    /// Each field's path, with the facts about it that a controller or a user's YAML depends on.
    fn fields(schema: &Value, path: &str, found: &mut BTreeMap<String, Value>) {
        let sorted = |value: &Value| {
            value
                .as_array()
                .map_or(value.clone(), |list| json!(std::collections::BTreeSet::from_iter(list.iter().map(text))))
        };
        found.insert(path.into(), COMPARED.iter().filter_map(|key| Some((*key, sorted(schema.get(key)?)))).collect());
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            fields(field, &format!("{path}.{name}"), found);
        }
        for nested in ["items", "additionalProperties"].iter().filter_map(|part| schema.get(part)) {
            fields(nested, &format!("{path}[]"), found);
        }
    }

    fn all_fields(crds: &[Value]) -> BTreeMap<String, Value> {
        let mut found = BTreeMap::new();
        for crd in crds {
            fields(&v1beta1(crd)["schema"]["openAPIV3Schema"], text(&crd["spec"]["names"]["kind"]), &mut found);
        }
        found
    }

    fn v1beta1(crd: &Value) -> &Value {
        items(&crd["spec"]["versions"]).iter().find(|version| version["name"] == "v1beta1").unwrap()
    }

    #[test]
    fn the_manifest_is_not_stale() {
        let fresh = crate::install::manifest::Manifest::text().unwrap();
        assert!(
            fresh == crate::api::share::MANIFEST.text,
            "run: cargo run -- manifest >new.yml && mv new.yml share/agent-sandbox.yml"
        );
    }

    #[test]
    fn the_crds_accept_all_that_upstreams_do() {
        let (crds, ours) = (crds(), all_fields(&crds()));
        for kind in ["Sandbox", "SandboxTemplate"] {
            assert_eq!(
                ours[&format!("{kind}.spec.failedPodPolicy")],
                json!({"type": "string", "default": "Retain", "enum": ["Recreate", "Retain"]})
            );
        }
        assert_eq!(ours["SandboxClaim.status.sandbox.serviceFQDN"]["type"], "string");
        assert_eq!(
            ours["SandboxWarmPool.spec.replicas"],
            json!({"type": "integer", "format": "int32", "default": 1, "minimum": 0})
        );
        assert_eq!(crds[0].to_string().matches("\"rule\":").count(), 2);

        let Some(upstream) = upstream_crds("v0.5.6") else { return };
        let mut differences = Vec::new();
        for (path, theirs) in all_fields(&upstream) {
            let Some(ours) = ours.get(&path) else {
                differences.push(format!("{path} is missing"));
                continue;
            };
            // Ours may require less, and never more.
            let lenient = items(&ours["required"]).iter().all(|name| items(&theirs["required"]).contains(name));
            if !lenient || COMPARED.iter().any(|key| *key != "required" && ours[key] != theirs[key]) {
                differences.push(format!("{path}: ours {ours}, theirs {theirs}"));
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        for (ours, theirs) in crds.iter().zip(&upstream) {
            assert_eq!(
                v1beta1(ours)["subresources"].as_object().filter(|it| !it.is_empty()),
                v1beta1(theirs)["subresources"].as_object().filter(|it| !it.is_empty())
            );
            for pointer in ["/metadata/name", "/spec/scope", "/spec/names/kind", "/spec/names/shortNames"] {
                assert_eq!(ours.pointer(pointer), theirs.pointer(pointer));
            }
        }
    }

    fn files(folder: &Path) -> Vec<std::path::PathBuf> {
        folder
            .read_dir()
            .unwrap()
            .flatten()
            .flat_map(|entry| if entry.path().is_dir() { files(&entry.path()) } else { vec![entry.path()] })
            .collect()
    }

    #[test]
    fn every_image_is_pinned_or_listed_with_a_reason() {
        let lock = yaml_file(&repository().join("images.lock"));
        assert!(items(&lock["images"]).iter().all(|image| text(&image["digest"]).len() == "sha256:".len() + 64));
        assert!(items(&lock["unpinned"]).iter().all(|image| !text(&image["reason"]).is_empty()));
        let registries = ["registry.k8s.io", "docker.io", "ghcr.io", "nvcr.io", "quay.io", "gcr.io", "localhost"];
        let mut seen = 0;
        for file in ["src", "share"].iter().flat_map(|folder| files(&repository().join(folder))) {
            let content = fs::read_to_string(&file).unwrap();
            let in_yaml = content
                .lines()
                .filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("image: "))
                .filter(|_| file.extension().unwrap() == "yml");
            let words = content
                .split(|c: char| c.is_whitespace() || "\"'`".contains(c))
                .filter(|word| word.split_once('/').is_some_and(|(host, _)| registries.contains(&host)));
            for reference in words.chain(in_yaml) {
                let named = |image: &&Value| reference.split([':', '@']).next() == image["name"].as_str();
                // A chart's values give the name and the pin apart.
                let with_digest = |image: &Value| {
                    if reference.contains(':') { reference } else { &content }.contains(text(&image["digest"]))
                };
                let known = items(&lock["images"]).iter().filter(named).any(with_digest)
                    || items(&lock["unpinned"]).iter().any(|it| named(&it));
                assert!(known, "{} names {reference}", file.display());
                seen += 1;
            }
        }
        assert!(seen >= 7);
    }
}
