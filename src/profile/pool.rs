//! When a pool is ready: by its sandboxes' pods, and not only by its count.

use super::revision;
use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    apply::{
        Source, health,
        wait::{State, View, Wait},
    },
    object::{Id, Meta, Object, kinds, text},
};

const MAKING_ROOM: &str = "A lower --cpu, --memory or --replicas makes room, as does removing a kept sandbox";

/// What a view must hold for the functions here.
pub fn sources() -> Vec<Source> {
    let pods = Source { labels: keys::NAME_HASH.into(), ..Source::within(&kinds::POD, PROFILE_NAMESPACE) };
    [api::POOL, api::TEMPLATE, api::SANDBOX]
        .iter()
        .map(|kind| Source::within(kind, PROFILE_NAMESPACE))
        .chain([pods])
        .collect()
}

pub fn pod_of<'a>(sandbox: &Object, view: &'a View) -> Option<&'a Object> {
    let owned = |pod: &&Object| pod.meta.controller() == Some(sandbox.meta.uid());
    view.get(&kinds::POD.at(PROFILE_NAMESPACE, &sandbox.id.name))
        .filter(owned)
        .or_else(|| view.all(kinds::POD).find(owned))
}

pub fn sandbox_state(sandbox: &Object, view: &View) -> State {
    let message = sandbox.condition("Ready").map_or("no controller has seen it", |ready| text(&ready["message"]));
    let pod = pod_of(sandbox, view);
    match pod.map(health::pod) {
        Some(State::Stuck(mut finding)) if pod.is_some_and(health::is_unschedulable) => {
            finding.evidence += &format!(" {MAKING_ROOM}");
            State::Stuck(finding)
        }
        None => State::Waiting(sandbox.id.clone(), format!("it has no pod: {message}")),
        Some(State::Met) if !sandbox.is("Ready") => State::Waiting(sandbox.id.clone(), message.into()),
        Some(state) => state,
    }
}

pub(super) fn members<'a>(pool: &Object, view: &'a View) -> impl Iterator<Item = &'a Object> {
    view.all(api::SANDBOX).filter(|it| it.meta.controller() == Some(pool.meta.uid()) && !it.meta.terminating())
}

pub fn state(id: &Id, view: &View) -> State {
    let Some(pool) = view.get(id) else { return State::Vanished(id.clone()) };
    let template = api::TEMPLATE.at(PROFILE_NAMESPACE, pool.text("/spec/sandboxTemplateRef/name"));
    let Some(template) = view.get(&template) else {
        return State::Waiting(id.clone(), format!("{template} is missing"));
    };
    let (current, stale): (Vec<_>, Vec<_>) =
        members(pool, view).partition(|member| revision(member) == revision(template));
    let states = Vec::from_iter(current.iter().map(|member| sandbox_state(member, view)));
    let (ready, wanted) =
        (states.iter().filter(|state| **state == State::Met).count() as i64, pool.number("/spec/replicas"));
    let makes_room = view.all(kinds::POD).any(|pod| pod.meta.terminating());
    match states.into_iter().filter(|state| *state != State::Met).max_by_key(|state| matches!(state, State::Stuck(_))) {
        _ if !stale.is_empty() => {
            State::Waiting(id.clone(), format!("{} of its sandboxes are from an older template", stale.len()))
        }
        _ if ready == wanted && pool.number("/status/readyReplicas") == wanted => State::Met,
        Some(State::Stuck(finding)) if makes_room => State::Waiting(id.clone(), finding.to_string()),
        Some(trouble) => trouble,
        None => State::Waiting(id.clone(), format!("{ready} of {wanted} ready")),
    }
}

pub fn filled(pools: Vec<Id>) -> Option<Wait> {
    let names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str())).join(" and ");
    (!pools.is_empty()).then(|| {
        Wait::new(format!("pool {names}"), sources(), move |view| {
            let states = pools.iter().map(|pool| state(pool, view)).filter(|state| *state != State::Met);
            states.max_by_key(|state| matches!(state, State::Stuck(_))).unwrap_or(State::Met)
        })
    })
}
