//! The limits that keep one sandbox from taking the machine.

use serde_json::json;

use super::{
    template::{CONTAINER, POD_MARKS, POD_SPEC, merge_at, set_variable},
    wanted::WantedPool,
};
use crate::{
    api::{abilities::DISK, keys},
    k8s::{json::text, object::Object, quantity::Quantity},
};

const DEFAULT_DISK: &str = "10Gi";
/// The runtime and `sandbox run` make it the limit on one file, which `fallocate` could pass before anyone looks.
pub(super) const LARGEST_FILE: &str = "SANDBOX_MAX_FILE_BYTES";

pub(super) fn fit(template: &mut Object, wanted: &WantedPool) {
    if let Some(disk) = &wanted.disk {
        merge_at(template, CONTAINER, &json!({"resources": {"limits": {DISK: disk.text}, "requests": {DISK: "0"}}}));
    }
    if let Some(count) = wanted.processes {
        merge_at(template, POD_MARKS, &json!({"annotations": {keys::PROCESSES: count.to_string()}}));
    }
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
    if !may_have_volumes && let Ok(limit) = limit {
        set_variable(template, LARGEST_FILE, Some(&format!("{:.0}", limit.value)));
    }
}
