//! Changes to a live CRD only ever add: a field that is dropped is pruned from every stored object.

use serde_json::{Value, json};

use crate::{
    api,
    finding::{Finding, Reason},
    id::Id,
    k8s::{Object, Readiness, Source, Wait, items, text},
};

const VERSIONS: &str = "/spec/versions";

pub(super) fn serves(crd: &Object, version: &str) -> bool {
    crd.items(VERSIONS).iter().any(|it| it["name"] == version && it["served"] == true)
}

/// Any other version may need a conversion webhook that is down.
pub(super) fn listing_version(crd: &Object) -> &str {
    let served = crd.items(VERSIONS).iter().filter(|it| it["served"] == true);
    served.max_by_key(|it| it["storage"] == true).map_or(api::VERSION, |it| text(&it["name"]))
}

/// A version that objects may still be stored in, and that the manifest does not have.
pub(super) fn stranded_version(live: &Object, wanted: &Object) -> Option<Finding> {
    let known = |version: &&Value| wanted.items(VERSIONS).iter().any(|it| it["name"] == **version);
    let version = text(live.items("/status/storedVersions").iter().find(|version| !known(version))?);
    let why = format!(
        "status.storedVersions still lists {version}; rewrite its objects under the old controller, then remove {version} from that list"
    );
    Some(Finding::about(&live.id, Reason::StoredVersion, why))
}

/// The merge patch after which `live` accepts all that `wanted` does. Only our own loses old versions and its webhook.
pub(super) fn widening(live: &Object, wanted: &Object, ours: bool) -> Option<Value> {
    let mut versions = live.items(VERSIONS).to_vec();
    versions.retain(|version| !ours || wanted.items(VERSIONS).iter().any(|it| it["name"] == version["name"]));
    for wanted in wanted.items(VERSIONS).iter().filter(|wanted| wanted.is_object()) {
        let Some(version) = versions.iter_mut().find(|version| version["name"] == wanted["name"]) else {
            let mut added = wanted.clone();
            added["storage"] = false.into();
            versions.push(added);
            continue;
        };
        version["served"] = (version["served"] == true || wanted["served"] == true).into();
        for (name, subresource) in wanted["subresources"].as_object().into_iter().flatten() {
            if version["subresources"][name].is_null() {
                json_patch::merge(version, &json!({"subresources": {name: subresource}}));
            }
        }
        if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
            widen(schema, &wanted["schema"]["openAPIV3Schema"]);
        }
    }
    let converts = |crd: &Object| crd.text("/spec/conversion/strategy") == "Webhook";
    let mut spec = json!({"versions": versions});
    if ours && converts(live) && !converts(wanted) {
        spec["conversion"] = json!({"strategy": "None", "webhook": null});
    }
    (spec["versions"] != *live.at(VERSIONS) || spec.get("conversion").is_some()).then(|| json!({"spec": spec}))
}

fn widen(live: &mut Value, wanted: &Value) {
    let Some(schema) = live.as_object_mut().filter(|it| it.get("x-kubernetes-preserve-unknown-fields").is_none())
    else {
        return;
    };
    // A field that the live schema has as a map or another type cannot also have properties.
    if schema.get("type") == wanted.get("type") && !schema.contains_key("additionalProperties") {
        for (name, field) in wanted["properties"].as_object().into_iter().flatten() {
            let Some(properties) = schema.entry("properties").or_insert(json!({})).as_object_mut() else { break };
            properties.entry(name).and_modify(|live| widen(live, field)).or_insert_with(|| field.clone());
        }
    }
    for part in ["items", "additionalProperties"] {
        schema.get_mut(part).into_iter().for_each(|live| widen(live, &wanted[part]));
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        let added = Vec::from_iter(items(&wanted["enum"]).iter().filter(|value| !values.contains(value)).cloned());
        values.extend(added);
    }
}

/// For the dry run of a CRD that is known to be valid: checking its schema would cost the server as much as creating it.
pub(super) fn without_schema(crd: &Object) -> Object {
    let version = json!({"name": api::VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let [group, names, scope] = ["group", "names", "scope"].map(|field| &crd.body["spec"][field]);
    Object::new(
        crd.id.clone(),
        json!({"spec": {"group": group, "names": names, "scope": scope, "versions": [version]}}),
    )
}

pub(super) fn established(crds: Vec<Id>) -> Option<Wait> {
    if crds.is_empty() {
        return None;
    }
    Some(Wait::new("the CRDs", crds.iter().map(Source::one).collect(), move |view| {
        let is_awaited = |id: &&Id| view.get(id).is_none_or(|crd| !crd.is("Established"));
        let Some(id) = crds.iter().find(is_awaited) else { return Readiness::Met };
        let Some(crd) = view.get(id) else { return Readiness::Vanished(id.clone()) };
        match crd.condition("NamesAccepted").filter(|names| names["status"] == "False") {
            Some(names) => Readiness::Stuck(Finding::about(id, Reason::Unhealthy, text(&names["message"]))),
            None => Readiness::Waiting(id.clone(), "not established".into()),
        }
    }))
}
