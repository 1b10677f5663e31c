//! Holds an object against the schema of a CRD that the cluster does not have yet.

use serde_json::Value;

use crate::k8s::json::{items, text};

/// What the server would reject for its shape. `path` names `value`.
pub(super) fn faults(value: &Value, schema: &Value, path: &str) -> Vec<String> {
    if value.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true {
        return Vec::new();
    }
    let (wanted, fits) = match text(&schema["type"]) {
        "object" => ("a mapping", value.is_object()),
        "array" => ("a list", value.is_array()),
        "string" => ("text; put it in quotes", value.is_string()),
        "integer" => ("a whole number", value.is_i64()),
        "number" => ("a number", value.is_number()),
        "boolean" => ("true or false", value.is_boolean()),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            ("a whole number or text", value.is_i64() || value.is_string())
        }
        _ => ("", true),
    };
    if !fits {
        return vec![format!("{path} must be {wanted}")];
    }
    let choices = items(&schema["enum"]);
    if !choices.is_empty() && !choices.contains(value) {
        return vec![format!("{path} must be one of {}", schema["enum"])];
    }
    let mut found = Vec::new();
    for (index, item) in items(value).iter().enumerate() {
        found.extend(faults(item, &schema["items"], &format!("{path}[{index}]")));
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(schema) => found.extend(faults(field, schema, &format!("{path}.{name}"))),
            None => found.push(format!("{path}.{name} is not a known field")),
        }
    }
    let is_missing = |name: &&str| value[name].is_null() && schema["properties"][name]["default"].is_null();
    found.extend(
        items(&schema["required"]).iter().map(text).filter(is_missing).map(|name| format!("{path}.{name} is missing")),
    );
    found
}
