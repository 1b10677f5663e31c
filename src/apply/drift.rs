//! Whether a live object differs from what we would apply. What admission made of our own request is no difference:
//! such a field stays ours in `managedFields`, while one that somebody changes later does not.

use serde_json::{Value, json};

use crate::{
    k8s::{
        json::{covers, items},
        kinds,
        meta::Meta,
        object::Object,
    },
    ownership::{managers::applied_fields, verdict::APPLIED},
};

pub(super) fn differs(live: &Object, wanted: &Object) -> bool {
    let held = applied_fields(live);
    let marks = |object: &Object| json!({"labels": object.meta.labels, "annotations": object.meta.annotations});
    // A Secret has no hash to show that we now want another value, or one key less.
    if live.id.kind == kinds::SECRET {
        let mut held_keys =
            held["f:data"].as_object().into_iter().flatten().filter_map(|(key, _)| key.strip_prefix("f:"));
        return !covers(&marks(live), &marks(wanted))
            || !covers(&live.body["data"], &wanted.body["data"])
            || held_keys.any(|key| wanted.body["data"][key].is_null());
    }
    live.meta.annotation(APPLIED) != wanted.meta.annotation(APPLIED)
        || !is_as_applied(&marks(live), &marks(wanted), &held["f:metadata"])
        || !is_as_applied(&live.body, &wanted.body, held)
}

/// Whether each field of `wanted` is live, or else among the fields that are `held`.
fn is_as_applied(live: &Value, wanted: &Value, held: &Value) -> bool {
    if covers(live, wanted) {
        return true;
    }
    let Some(held_parts) = held.as_object() else { return false };
    // An empty set stands for the whole field.
    if held_parts.is_empty() {
        return true;
    }
    match wanted {
        Value::Object(fields) => {
            fields.iter().all(|(name, field)| is_as_applied(&live[name], field, &held[format!("f:{name}")]))
        }
        Value::Array(list) => list.iter().all(|item| {
            held_parts.iter().any(|(entry, held_item)| {
                let Some(key) = key_of(entry).filter(|key| has_key(item, key)) else { return false };
                let live_item = items(live).iter().find(|candidate| has_key(candidate, &key));
                is_as_applied(live_item.unwrap_or(&Value::Null), item, held_item)
            })
        }),
        _ => false,
    }
}

/// An item of a list stands in `managedFields` as `k:{"name":"main"}`.
fn key_of(entry: &str) -> Option<Value> {
    serde_json::from_str(entry.strip_prefix("k:")?).ok()
}

/// A part of the key that the item leaves out, such as a port's protocol, has its default.
fn has_key(item: &Value, key: &Value) -> bool {
    key.as_object().into_iter().flatten().all(|(name, part)| item[name].is_null() || item[name] == *part)
}
