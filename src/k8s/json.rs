//! For JSON whose shape is not known, or must be passed on whole.

use serde_json::Value;

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether `live` has all that `wanted` states. Defaults and others' additions do not count as differences.
pub(crate) fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, field)| covers(&live[key], field)),
        // The server merges lists of named items, so applying ours would not remove another's entry.
        Value::Array(list) if !list.is_empty() && list.iter().all(|item| item["name"].is_string()) => {
            list.iter().all(|item| items(live).iter().any(|candidate| covers(candidate, item)))
        }
        Value::Array(list) => {
            list.len() == items(live).len() && items(live).iter().zip(list).all(|(live, item)| covers(live, item))
        }
        // The server drops zero values from built-in kinds.
        _ => live == wanted || (live.is_null() && (wanted == "" || *wanted == false || *wanted == 0)),
    }
}
