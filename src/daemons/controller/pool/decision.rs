//! The writes that keep a SandboxWarmPool full of fresh Sandboxes. Pure.

use std::{cmp::Reverse, rc::Rc, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;

use crate::{
    api,
    api::{
        Blueprint, FINISHED, HasConditions, POD_SCHEDULED, PoolStatus, READY, Sandbox, SandboxTemplate,
        SandboxWarmPool, Strategy, keys,
    },
    daemons::controller::{
        action::{Action, with_owner},
        cache::Cached,
        claim::waitlist::GROWN_FOR,
        pod_template,
        pod_template::{INHERITED, Revision},
        queue::Requeue,
        shared::Settings,
    },
    k8s::{Meta, Typed, created_at, names::random_suffix},
};

/// A pass holds its new members in memory, and each of them brings on the next pass.
const MOST_IN_A_PASS: usize = 48;
/// A member whose pod has ended is replaced at this age, so that a template whose pods end at once does not spin.
const REPLACE_FINISHED_AFTER: Duration = Duration::from_secs(15);

pub(super) struct Observed {
    pub(super) pool: Rc<SandboxWarmPool>,
    pub(super) template: Option<Rc<SandboxTemplate>>,
    pub(super) members: Vec<Rc<Sandbox>>,
    /// They have the pool's label and no owner.
    pub(super) orphans: Vec<Rc<Sandbox>>,
    pub(super) was_stalled: bool,
    /// How many claims have waited for it at once, of late.
    pub(super) demand: usize,
}

#[derive(Default)]
pub(super) struct Decision {
    pub(super) actions: Vec<Action>,
    pub(super) requeue: Requeue,
    /// On pods that cannot be scheduled.
    pub(super) is_stalled: bool,
}

enum Verdict {
    Replace,
    Keep { requeue: Requeue, is_stalled: bool },
}

/// Takes orphans in, drops the members that are of no use or too many, and makes those that are missing.
pub(super) fn decide(observed: &Observed, settings: &Settings, now: Timestamp) -> Decision {
    let pool = &*observed.pool;
    let revision = observed.template.as_deref().map(Revision::of);
    let is_stale = |sandbox: &Sandbox| revision.as_ref().is_some_and(|revision| revision.has_outdated(sandbox));
    let mut decision = Decision::default();

    let orphans = Vec::from_iter(living(&observed.orphans));
    for &orphan in &orphans {
        let adopt = json!({"metadata": {"ownerReferences": with_owner(&orphan.metadata, pool)}});
        decision.actions.push(if is_stale(orphan) { Action::delete(orphan) } else { Action::patch(orphan, adopt) });
    }

    let recreates = pool.spec.update_strategy.kind == Strategy::Recreate;
    let mut kept = Vec::new();
    for member in living(&observed.members) {
        let verdict = if recreates && is_stale(member) { Verdict::Replace } else { verdict_on(member, settings, now) };
        match verdict {
            Verdict::Replace => decision.actions.push(Action::delete(member)),
            Verdict::Keep { requeue, is_stalled } => {
                decision.requeue = sooner(decision.requeue, requeue);
                decision.is_stalled |= is_stalled;
                kept.push(member);
            }
        }
    }
    let mut replicas = usize::try_from(pool.spec.replicas).unwrap_or(0);
    if replicas > 0 && observed.demand > replicas {
        replicas = observed.demand;
        decision.requeue = sooner(decision.requeue, Some(GROWN_FOR / 4));
    }
    if kept.len() > replicas {
        kept.sort_by_key(|member| (Reverse(member.is(READY)), Reverse(age(member, now))));
        decision.actions.extend(kept.drain(replicas..).map(Action::delete));
    }

    if let Some(template) = &observed.template {
        let wanted = member_blueprint(pool, template, settings.evictable);
        for member in kept.iter().filter(|member| !is_stale(member)) {
            decision.actions.extend(pod_template::propagate_to_sandbox(member, &wanted.pod_template.metadata));
        }
        // One that is still going holds its place, so that its pod makes room first.
        let missing = replicas.saturating_sub(observed.members.len() + orphans.len());
        for _ in 0..missing.min(settings.max_batch.clamp(1, MOST_IN_A_PASS)) {
            decision.actions.push(create_member(pool, &wanted));
        }
    }
    if let Some(update) = status_update(pool, &kept) {
        decision.actions.insert(0, update);
    }
    if decision.is_stalled != observed.was_stalled {
        decision.actions.push(stall_event(pool, decision.is_stalled, now));
    }
    decision
}

fn living(sandboxes: &[Rc<Sandbox>]) -> impl Iterator<Item = &Sandbox> {
    sandboxes.iter().map(|sandbox| &**sandbox).filter(|sandbox| !sandbox.metadata.terminating())
}

fn sooner(one: Requeue, other: Requeue) -> Requeue {
    one.into_iter().chain(other).min()
}

fn since(time: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(time)).unwrap_or_default()
}

fn age(sandbox: &Sandbox, now: Timestamp) -> Duration {
    created_at(&sandbox.metadata).map_or(Duration::ZERO, |created| since(created, now))
}

/// The time that a pod waited for a node or a gate is not its own.
fn starting_for(member: &Sandbox, now: Timestamp) -> Duration {
    let scheduled = member.condition(POD_SCHEDULED).filter(|_| member.is(POD_SCHEDULED));
    match scheduled.and_then(|condition| condition.last_transition_time.timestamp()) {
        Some(time) => since(time, now).min(age(member, now)),
        None => age(member, now),
    }
}

fn verdict_on(member: &Sandbox, settings: &Settings, now: Timestamp) -> Verdict {
    let mut requeue = None;
    if member.is(FINISHED) {
        if age(member, now) >= REPLACE_FINISHED_AFTER {
            return Verdict::Replace;
        }
        requeue = Some(REPLACE_FINISHED_AFTER - age(member, now));
    }
    if member.is(READY) {
        return Verdict::Keep { requeue, is_stalled: false };
    }
    if let Some(grace) = settings.readiness_grace.checked_sub(starting_for(member, now)) {
        return Verdict::Keep { requeue: sooner(requeue, Some(grace)), is_stalled: false };
    }
    let requeue = sooner(requeue, Some(settings.unschedulable_recheck));
    match member.condition(POD_SCHEDULED).map(|condition| condition.reason.as_str()) {
        Some("SchedulingGated") => Verdict::Keep { requeue, is_stalled: false },
        Some("Unschedulable") => Verdict::Keep { requeue, is_stalled: true },
        _ => Verdict::Replace,
    }
}

fn status_update(pool: &SandboxWarmPool, members: &[&Sandbox]) -> Option<Action> {
    let status = PoolStatus {
        replicas: Some(members.len() as i32),
        ready_replicas: Some(members.iter().filter(|member| member.is(READY)).count() as i32),
        selector: Some(format!("{}={}", keys::WARM_POOL, keys::hash(pool.name()))),
        observed_generation: pool.metadata.generation,
    };
    // A v0.5.0 CRD drops `observedGeneration`, which must not read as a change for ever.
    let mut old = pool.status.clone();
    if let Some(old) = &mut old {
        old.observed_generation = old.observed_generation.or(status.observed_generation);
    }
    Action::status(pool, old.as_ref(), &status)
}

fn stall_event(pool: &SandboxWarmPool, is_stalled: bool, now: Timestamp) -> Action {
    if is_stalled {
        Action::event(pool, "Warning", "WarmPoolNotProgressing", "Pods cannot be scheduled".into(), now)
    } else {
        Action::event(pool, "Normal", "WarmPoolProgressing", "Pods can be scheduled again".into(), now)
    }
}

fn member_blueprint(pool: &SandboxWarmPool, template: &SandboxTemplate, evictable: bool) -> Blueprint {
    let mut blueprint = pod_template::blueprint_of(template);
    let labels = [
        (keys::WARM_POOL, pool.key().name),
        (keys::TEMPLATE_REF_HASH, template.key().name),
        (keys::TEMPLATE_HASH, json!(blueprint).to_string()),
        (keys::POD_TEMPLATE_HASH, json!(blueprint.pod_template).to_string()),
    ];
    let metadata = &mut Arc::make_mut(&mut blueprint.pod_template).metadata;
    metadata.labels.extend(labels.map(|(key, text)| (key.to_owned(), keys::hash(&text))));
    if evictable {
        metadata.annotations.entry(keys::SAFE_TO_EVICT.into()).or_insert_with(|| "true".into());
    }
    blueprint
}

fn create_member(pool: &SandboxWarmPool, blueprint: &Blueprint) -> Action {
    let metadata = &blueprint.pod_template.metadata;
    // Named here and not by the server, so that the pod's name can be recorded with no second write.
    let prefix = format!("{}-", format!("{:.56}", pool.name()).trim_end_matches('.'));
    let name = format!("{prefix}{}", random_suffix(5));
    let mut labels = json!({keys::LAUNCH_TYPE: "warm", keys::CREATED_BY: "controller"});
    for key in [keys::WARM_POOL, keys::TEMPLATE_REF_HASH, keys::TEMPLATE_HASH, keys::POD_TEMPLATE_HASH] {
        labels[key] = json!(metadata.labels.get(key));
    }
    let annotations = json!({
        keys::TEMPLATE_REF: pool.spec.sandbox_template_ref.name,
        keys::POD_NAME: name,
        INHERITED: pod_template::record_of(metadata),
    });
    let metadata = json!({"generateName": prefix, "labels": labels, "annotations": annotations});
    Action::create(pool, &api::SANDBOX, &name, json!({"metadata": metadata, "spec": blueprint}))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::daemons::controller::{action::Verb, fixtures::*};

    fn settings() -> Settings {
        Settings {
            max_batch: 3,
            readiness_grace: Duration::from_secs(300),
            unschedulable_recheck: Duration::from_secs(60),
            evictable: true,
            ..Settings::default()
        }
    }

    fn pool(replicas: i32, strategy: &str, members: &[Rc<Sandbox>]) -> Observed {
        let fields = json!({"replicas": replicas, "sandboxTemplateRef": {"name": "template"}, "updateStrategy": {"type": strategy}});
        Observed {
            demand: 0,
            pool: object("pool", &[spec(fields)]),
            template: Some(template(same())),
            members: members.to_vec(),
            orphans: Vec::new(),
            was_stalled: false,
        }
    }

    /// As the pool makes one from a template with this image, but for `changes`.
    fn made_from(image: &str, name: &str, changes: &[Value]) -> Rc<Sandbox> {
        let pool = pool(1, "Recreate", &[]).pool;
        let made = create_member(&pool, &member_blueprint(&pool, &template(with_image(image)), true)).body;
        object(name, &[&[made, json!({"metadata": {"name": name}})], changes].concat())
    }

    fn member(name: &str, changes: &[Value]) -> Rc<Sandbox> {
        made_from("example.com/a", name, changes)
    }

    #[track_caller]
    fn check(observed: Observed, expected: &str) -> Decision {
        let decision = decide(&observed, &settings(), NOW);
        assert_eq!(summary(decision.actions.iter().filter(|action| action.verb != Verb::Status)), expected);
        decision
    }

    #[test]
    fn a_pool_fills_in_batches_and_sheds_its_least_useful_members() {
        let old = member("old", &[ready(), created(100)]);
        let young = member("young", &[ready(), created(20)]);
        let starting = member("starting", &[created(200)]);
        let all = [young, starting, old];
        check(pool(9, "Recreate", &[]), "Create Sandbox, Create Sandbox, Create Sandbox");
        check(pool(4, "Recreate", &all), "Create Sandbox");
        check(pool(1, "Recreate", &all), "Delete Sandbox young, Delete Sandbox starting");
        check(pool(1, "Recreate", &[member("going", &[going()])]), "");
        check(Observed { template: None, ..pool(4, "Recreate", &all) }, "");

        let status = &check(pool(3, "Recreate", &all), "").actions[0].body["status"];
        assert_eq!([&status["replicas"], &status["readyReplicas"]], [3, 2]);
    }

    #[test]
    fn a_pool_grows_for_the_claims_that_wait_and_looks_again_to_shrink() {
        let members = [member("a", &[ready()]), member("b", &[])];
        let wanted_by = |demand, replicas| Observed { demand, ..pool(replicas, "Recreate", &members) };
        assert!(check(wanted_by(2, 1), "").requeue.is_some_and(|pause| pause < GROWN_FOR));
        check(wanted_by(1, 1), "Delete Sandbox b");
        check(wanted_by(2, 0), "Delete Sandbox a, Delete Sandbox b");
    }

    #[test]
    fn a_stale_member_goes_only_under_recreate_and_a_stale_orphan_always() {
        let stale = [made_from("example.com/old", "stale", &[ready()])];
        check(pool(1, "Recreate", &stale), "Delete Sandbox stale");
        check(pool(1, "OnReplenish", &stale), "");
        check(pool(1, "Recreate", &[member("admitted", &[ready(), with_image("example.com/mirror/a")])]), "");

        let with_orphan = |orphan| Observed { orphans: vec![orphan], ..pool(1, "OnReplenish", &[]) };
        check(with_orphan(member("fresh", &[])), "Patch Sandbox fresh");
        check(with_orphan(stale[0].clone()), "Delete Sandbox stale");
    }

    #[test]
    fn a_member_is_replaced_when_it_is_spent_or_stuck_but_not_while_it_waits_for_a_node() {
        let finished = || condition(FINISHED, "True", "PodFailed", 1);
        let waiting = |reason| condition(POD_SCHEDULED, "False", reason, 400);
        let scheduled = |seconds| condition(POD_SCHEDULED, "True", "PodScheduled", seconds);
        for (age, state, expected, looks_again_in) in [
            (400, ready(), "", None),
            (10, finished(), "", Some(5)),
            (15, finished(), "Delete Sandbox m", None),
            (290, same(), "", Some(10)),
            (400, same(), "Delete Sandbox m", None),
            (400, scheduled(100), "", Some(200)),
            (400, scheduled(350), "Delete Sandbox m", None),
            (400, waiting("SchedulingGated"), "", Some(60)),
            (400, waiting("Unschedulable"), "Event WarmPoolNotProgressing", Some(60)),
        ] {
            let decision = check(pool(1, "Recreate", &[member("m", &[created(age), state.clone()])]), expected);
            assert_eq!(decision.requeue, looks_again_in.map(Duration::from_secs), "{age} {state}");
        }
        let once_stalled =
            |state| Observed { was_stalled: true, ..pool(1, "Recreate", &[member("m", &[created(400), state])]) };
        check(once_stalled(waiting("Unschedulable")), "");
        check(once_stalled(ready()), "Event WarmPoolProgressing");
    }
}
