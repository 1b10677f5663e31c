//! Which of a sandbox's limits hold.

use std::time::Duration;

use serde_json::Value;

use crate::{
    cluster::abilities::Abilities,
    finding::{Check, State},
    k8s::{connection::Connection, object::Object},
    profile::description::Description,
};

const KUBELET_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn check(name: String, abilities: &Abilities, pool: &Description, of_kubelet: Option<i64>) -> Check {
    let amount = |limit: &Option<String>| limit.clone().unwrap_or("not limited".into());
    let has_disk_limit = pool.disk.is_some();
    let how = match (has_disk_limit, abilities.guards_disk()) {
        (false, _) => "",
        (true, true) => " (enforced)",
        (true, false) => " (kubelet looks about once a minute)",
    };
    let processes = pool.processes.filter(|_| abilities.guards_processes()).map(i64::from).or(of_kubelet);
    let of_processes = match processes {
        Some(count @ 1..) => count.to_string(),
        Some(_) if abilities.is_local() => "not limited until the cluster is restarted".into(),
        Some(_) => "not limited, as kubelet has no podPidsLimit".into(),
        None => "not checked, as kubelet's settings cannot be read".into(),
    };
    let all_hold = has_disk_limit && processes.is_none_or(|count| count > 0);
    let detail = format!(
        "cpu {}, memory {}, disk {}{how}, processes {of_processes}",
        amount(&pool.cpu),
        amount(&pool.memory),
        amount(&pool.disk)
    );
    Check::new(if all_hold { State::Ok } else { State::Warn }, name, detail)
}

/// The limit on the processes of each pod. `node` is one that runs sandboxes.
pub(super) async fn of_kubelet(cluster: &Connection, node: Option<&Object>) -> Option<i64> {
    let path = node?.id.path() + "/proxy/configz";
    let answer = cluster.within(KUBELET_ANSWERS_WITHIN).fetch(&path).await.ok()?;
    serde_json::from_slice::<Value>(&answer).ok()?["kubeletconfig"]["podPidsLimit"].as_i64()
}
