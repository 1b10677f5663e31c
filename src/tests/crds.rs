//! The CRDs, held against upstream's, and the image pins.

use std::{collections::BTreeMap, fs, path::Path};

use k3d_gpu::object::{items, text};
use serde_json::{Value, json};

use super::fixtures::*;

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
        fresh == k3d_gpu::cluster::share::MANIFEST.text,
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
