//! Keeps a SandboxWarmPool full of fresh Sandboxes.

use std::{cmp::Reverse, rc::Rc, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Settings,
    action::{Action, Decision, EVENT, with_owner},
    blueprint::{self, INHERITED, Pattern},
    cache::{Cached, Key},
    conditions::{self, FINISHED, READY, is_true},
    context::Context,
    queue::Again,
};
use crate::{
    api::{self, Blueprint, PoolStatus, Sandbox, SandboxTemplate, SandboxWarmPool, Strategy, keys},
    object::{Meta, random_suffix},
};

/// A pass looks at every member, so changes are gathered for this long.
const GATHER: Duration = Duration::from_millis(20);
const LARGEST_WAVE: usize = 16;
/// A pass holds its new members in memory, and each of them brings on the next pass.
const MOST_IN_A_PASS: usize = 48;
/// A member whose pod has ended is replaced at this age, so that a template whose pods end at once does not spin.
const SPENT_AFTER: Duration = Duration::from_secs(15);

struct Observed {
    pool: Rc<SandboxWarmPool>,
    template: Option<Rc<SandboxTemplate>>,
    members: Vec<Rc<Sandbox>>,
    orphans: Vec<Rc<Sandbox>>,
    was_stalled: bool,
}

pub async fn reconcile(context: &Context, key: Key) -> Result<Again> {
    tokio::time::sleep(GATHER).await;
    context.handover.give_way().await;
    if let Some(rest) = context.handover.refill_pause(&key, context.settings.replenish_delay) {
        return Ok(Some(rest));
    }
    let Some(pool) = context.caches.pools.get(&key).filter(|pool| !pool.metadata.terminating()) else {
        return Ok(None);
    };
    let observed = Observed {
        template: context.caches.templates.get(&key.sibling(&pool.spec.sandbox_template_ref.name)),
        members: context.caches.sandboxes.group(&key, pool.metadata.uid()),
        orphans: context.caches.sandboxes.group(&key, &keys::hash(&key.name)),
        was_stalled: context.stalled_pools.borrow().contains(&key),
        pool,
    };
    let (Decision { actions, again }, stalled) = decide(&observed, &context.settings, Timestamp::now());
    context.stalled_pools.borrow_mut().retain(|other| *other != key);
    context.stalled_pools.borrow_mut().extend(stalled.then_some(key));
    let (events, mut writes): (Vec<_>, Vec<_>) = actions.into_iter().partition(|action| action.id.kind == EVENT);
    events.into_iter().for_each(|event| context.later(event));
    // Waves of 1, 2, 4…, so that a refused template costs one request and not hundreds.
    let mut size = 1;
    while !writes.is_empty() {
        let wave: Vec<_> = writes.drain(..size.min(writes.len())).collect();
        futures::future::join_all(wave.iter().map(|write| context.perform(write)))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        size = LARGEST_WAVE.min(size * 2);
    }
    Ok(again)
}

fn ready(sandbox: &Sandbox) -> bool {
    is_true(conditions::of_sandbox(sandbox, READY))
}

/// Also tells whether the pool is stalled on pods that cannot be scheduled.
fn decide(observed: &Observed, settings: &Settings, now: Timestamp) -> (Decision, bool) {
    let pool = &*observed.pool;
    let wanted = observed.template.as_deref().map(|template| member_blueprint(pool, template, settings.evictable));
    let pattern = observed.template.as_deref().map(Pattern::of);
    let stale = |sandbox| pattern.as_ref().is_some_and(|pattern| pattern.has_outdated(sandbox));
    let time_since = |time: Timestamp| Duration::try_from(now.duration_since(time)).unwrap_or_default();
    let age = |sandbox: &Sandbox| time_since(sandbox.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0));
    let mut actions = Vec::new();
    let mut waits = Vec::new();
    let mut stalled = false;
    let mut count = observed.members.len();
    for orphan in observed.orphans.iter().filter(|orphan| !orphan.metadata.terminating()) {
        let adopt = json!({"metadata": {"ownerReferences": with_owner(&orphan.metadata, pool)}});
        actions.push(if stale(orphan) { Action::delete(&**orphan) } else { Action::patch(&**orphan, adopt) });
        count += 1;
    }

    let mut kept = Vec::new();
    for member in observed.members.iter().map(|member| &**member).filter(|member| !member.metadata.terminating()) {
        let scheduling = conditions::of_sandbox(member, "PodScheduled");
        let unschedulable = scheduling.is_some_and(|it| it.reason == "Unschedulable");
        let gated = scheduling.is_some_and(|it| it.reason == "SchedulingGated");
        // The time that a pod waited for a node or a gate is not its own.
        let scheduled_at =
            scheduling.filter(|_| is_true(scheduling)).and_then(|it| it.last_transition_time.timestamp());
        let starting_for = scheduled_at.map_or(age(member), |time| time_since(time).min(age(member)));
        let grace = settings.readiness_grace.checked_sub(starting_for);
        let overdue = !ready(member) && !gated && grace.is_none();
        let spent = is_true(conditions::of_sandbox(member, FINISHED));
        if (pool.spec.update_strategy.kind == Strategy::Recreate && stale(member))
            || (overdue && !unschedulable)
            || (spent && age(member) >= SPENT_AFTER)
        {
            actions.push(Action::delete(member));
            continue;
        }
        stalled |= overdue;
        waits.extend((!ready(member)).then(|| grace.unwrap_or(settings.unschedulable_recheck)));
        waits.extend(SPENT_AFTER.checked_sub(age(member)).filter(|_| spent));
        kept.push(member);
    }

    let replicas = usize::try_from(pool.spec.replicas).unwrap_or(0);
    if kept.len() > replicas {
        kept.sort_by_key(|member| (Reverse(ready(member)), Reverse(age(member))));
        actions.extend(kept.drain(replicas..).map(Action::delete));
    }
    let status = PoolStatus {
        replicas: Some(kept.len() as i32),
        ready_replicas: Some(kept.iter().filter(|member| ready(member)).count() as i32),
        selector: Some(format!("{}={}", keys::WARM_POOL, keys::hash(&pool.key().name))),
        observed_generation: pool.metadata.generation,
    };
    if let Some(wanted) = &wanted {
        let fresh = kept.iter().filter(|member| !stale(member));
        actions.extend(fresh.filter_map(|member| blueprint::hand_down(member, &wanted.pod_template.metadata)));
        let missing = replicas.saturating_sub(count).min(settings.max_batch.clamp(1, MOST_IN_A_PASS));
        actions.extend(std::iter::repeat_with(|| create_member(pool, wanted)).take(missing));
    }
    // A v0.5.0 CRD drops `observedGeneration`, which must not read as a change for ever.
    let old = pool
        .status
        .clone()
        .map(|old| PoolStatus { observed_generation: old.observed_generation.or(status.observed_generation), ..old });
    actions.splice(..0, Action::status(pool, old.as_ref(), &status));
    match (observed.was_stalled, stalled) {
        (false, true) => actions.push(Action::event(
            pool,
            "Warning",
            "WarmPoolNotProgressing",
            "Pods cannot be scheduled".into(),
            now,
        )),
        (true, false) => actions.push(Action::event(
            pool,
            "Normal",
            "WarmPoolProgressing",
            "Pods can be scheduled again".into(),
            now,
        )),
        _ => {}
    }
    (Decision { actions, again: waits.into_iter().min() }, stalled)
}

fn member_blueprint(pool: &SandboxWarmPool, template: &SandboxTemplate, evictable: bool) -> Blueprint {
    let mut blueprint = blueprint::of(template);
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
    let prefix = format!("{}-", format!("{:.56}", pool.key().name).trim_end_matches('.'));
    let name = format!("{prefix}{}", random_suffix(5));
    let mut labels = json!({keys::LAUNCH_TYPE: "warm", keys::CREATED_BY: "controller"});
    for key in [keys::WARM_POOL, keys::TEMPLATE_REF_HASH, keys::TEMPLATE_HASH, keys::POD_TEMPLATE_HASH] {
        labels[key] = json!(metadata.labels.get(key));
    }
    let annotations = json!({
        keys::TEMPLATE_REF: pool.spec.sandbox_template_ref.name,
        keys::POD_NAME: name,
        INHERITED: blueprint::record_of(metadata),
    });
    let metadata = json!({"generateName": prefix, "labels": labels, "annotations": annotations});
    Action::create(pool, &api::SANDBOX, &name, json!({"metadata": metadata, "spec": blueprint}))
}
