//! Which of a sandbox's limits hold.

use std::time::Duration;

use k8s_openapi::api::core::v1::Container;
use serde_json::Value;

use crate::{
    cluster::abilities::Abilities,
    finding::{Check, State},
    k8s::{connection::Connection, object::Object, pod::ContainerFacts},
    profile::limits::DISK,
};

const KUBELET_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

/// `node` is one that runs sandboxes.
pub(super) async fn check(
    cluster: &Connection,
    abilities: &Abilities,
    container: &Container,
    node: Option<&Object>,
) -> Check {
    let amount = |resource| container.limit_of(resource).unwrap_or("not limited");
    let has_disk_limit = container.limit_of(DISK).is_some();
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
    let answer = cluster.within(KUBELET_ANSWERS_WITHIN).fetch(&path).await.ok()?;
    serde_json::from_slice::<Value>(&answer).ok()?["kubeletconfig"]["podPidsLimit"].as_i64()
}
