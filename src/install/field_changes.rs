//! What a plan changes of the pools that exist, field by field. Pure.

use crate::{
    api::{self, PROFILE_NAMESPACE, PoolSpec},
    apply::{plan::Plan, write::Write},
    id::Id,
    k8s::object::Object,
    ownership::installation::Installation,
    profile::description::{self, FieldChange, PoolState},
};

/// A pool of ours that a plan leaves in place, changed or not.
pub(super) struct Revision<'a> {
    pub(super) pool: &'a str,
    pub(super) old: PoolState<'a>,
    pub(super) new: PoolState<'a>,
}

pub(super) fn revisions<'a>(live: &'a Installation, plan: &'a Plan) -> Vec<Revision<'a>> {
    let after = |id: &Id| {
        let written = plan.writes().find_map(|write| match write {
            Write::Create(object) | Write::Update(_, object) if object.id == *id => Some(object),
            _ => None,
        });
        written.or(live.object(id))
    };
    let revision = |pool: &'a Object| {
        Some(Revision {
            pool: &pool.id.name,
            old: state_of(pool, |id| live.object(id))?,
            new: state_of(after(&pool.id)?, after)?,
        })
    };
    live.all_of(api::POOL).filter(|pool| live.title(&pool.id).is_some()).filter_map(revision).collect()
}

fn state_of<'a>(pool: &Object, find: impl Fn(&Id) -> Option<&'a Object>) -> Option<PoolState<'a>> {
    let spec = pool.read_spec::<PoolSpec>().ok()?;
    let template = find(&api::TEMPLATE.at(PROFILE_NAMESPACE, &spec.sandbox_template_ref.name))?;
    Some(PoolState { template, replicas: spec.replicas })
}

pub(super) fn of(revisions: &[Revision]) -> Vec<FieldChange> {
    revisions.iter().flat_map(|it| description::changes(it.pool, &it.old, &it.new)).collect()
}
