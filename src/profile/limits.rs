//! The limits that keep one sandbox from taking the machine, and which of them hold.

use std::time::Duration;

use serde_json::{Value, json};

use super::{CONTAINER, POD_SPEC, Quantity, container_of, merge_at, set_variable};
use crate::{
    apply::Connection,
    cluster::Abilities,
    finding::{Check, State},
    object::{Object, text},
};

const DISK: &str = "ephemeral-storage";
const DEFAULT_DISK: &str = "10Gi";
/// The runtime and `sandbox run` make it the limit on one file, which `fallocate` could pass before anyone looks.
const LARGEST_FILE: &str = "SANDBOX_MAX_FILE_BYTES";
const KUBELET_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn fit(template: &mut Object) {
    let resources = template.at(CONTAINER)["resources"].clone();
    if resources["limits"][DISK].is_null() && resources["requests"][DISK].is_null() {
        // With no request of its own, each sandbox would reserve its whole limit.
        let defaults = json!({"resources": {"limits": {DISK: DEFAULT_DISK}, "requests": {DISK: "0"}}});
        merge_at(template, CONTAINER, &defaults);
    }
    // A file on a volume of the user's may be larger.
    let may_have_volumes = !template.items(&format!("{POD_SPEC}/volumes")).is_empty()
        || !template.items("/spec/volumeClaimTemplates").is_empty()
        || !["", "Disallowed"].contains(&template.text("/spec/volumeClaimTemplatesPolicy"));
    let limit = text(&template.at(CONTAINER)["resources"]["limits"][DISK]).parse::<Quantity>();
    if let Some(limit) = limit.ok().filter(|_| !may_have_volumes) {
        set_variable(template, LARGEST_FILE, Some(&format!("{:.0}", limit.value)));
    }
}

/// `node` is one that runs sandboxes.
pub(super) async fn check(
    cluster: &Connection,
    abilities: &Abilities,
    template: &Object,
    node: Option<&Object>,
) -> Check {
    let limits = &container_of(template)["resources"]["limits"];
    let amount = |resource: &str| match &limits[resource] {
        Value::Null => "not limited".to_owned(),
        Value::String(amount) => amount.clone(),
        number => number.to_string(),
    };
    let has_disk_limit = !limits[DISK].is_null();
    let how = match (has_disk_limit, abilities.guards_disk()) {
        (false, _) => "",
        (true, true) => " (enforced)",
        (true, false) => " (kubelet looks about once a minute)",
    };
    let processes = process_limit(cluster, node).await;
    let of_processes = match processes {
        Some(count @ 1..) => count.to_string(),
        Some(_) if abilities.is_local() => "not limited until the cluster is restarted".into(),
        Some(_) => "not limited, as kubelet has no podPidsLimit".into(),
        None => "not checked, as kubelet's settings cannot be read".into(),
    };
    let all_hold = has_disk_limit && processes.is_none_or(|count| count > 0);
    let detail = format!(
        "cpu {}, memory {}, disk {}{how}, processes {of_processes}",
        amount("cpu"),
        amount("memory"),
        amount(DISK)
    );
    Check::new(if all_hold { State::Ok } else { State::Warn }, "limits", detail)
}

async fn process_limit(cluster: &Connection, node: Option<&Object>) -> Option<i64> {
    let path = node?.id.path() + "/proxy/configz";
    let answer = cluster.within(KUBELET_ANSWERS_WITHIN).read(&path, "application/json").await.ok()?;
    serde_json::from_slice::<Value>(&answer).ok()?["kubeletconfig"]["podPidsLimit"].as_i64()
}
