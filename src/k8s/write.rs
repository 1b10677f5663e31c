//! The writes themselves. They know nothing of who owns what, so a test lets only `apply` import this file.

use anyhow::Result;
use kube::core::params::{DeleteParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy};
use serde_json::{Value, json};

use super::{
    connection::{ApiError, Connection, FIELD_MANAGER},
    kinds,
    object::Object,
    read::{object_in, only_creating, requests_about},
};
use crate::id::Id;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Real,
    /// The server checks the write, and stores nothing.
    DryRun,
}

/// The one version of the one object that a write may change.
pub(crate) struct Precondition<'a> {
    pub(crate) id: &'a Id,
    pub(crate) uid: &'a str,
    pub(crate) version: &'a str,
}

impl Precondition<'_> {
    fn added_to(&self, mut body: Value) -> Value {
        json_patch::merge(&mut body, &json!({"metadata": {"uid": self.uid, "resourceVersion": self.version}}));
        body
    }
}

fn patch_params(effect: Effect) -> PatchParams {
    PatchParams { dry_run: effect == Effect::DryRun, ..PatchParams::apply(FIELD_MANAGER) }
}

async fn object_from(cluster: &Connection, request: http::Request<Vec<u8>>, id: &Id) -> Result<Object, ApiError> {
    let answer = cluster.request(request).await?;
    object_in(&answer, &id.kind).map_err(|error| ApiError::unanswered(format!("{error:#}")))
}

pub(crate) async fn create(cluster: &Connection, object: &Object, effect: Effect) -> Result<Object, ApiError> {
    let requests = requests_about(&object.id);
    let request = if object.id.kind == kinds::CRD {
        // A CRD is never applied later, and an apply of one takes the server several times as long.
        let params = PostParams { dry_run: effect == Effect::DryRun, field_manager: Some(FIELD_MANAGER.into()) };
        requests.create(&params, object.to_json().to_string().into())?
    } else {
        // A POST would stall on a new CRD, and our next apply would conflict with it.
        requests.patch(&object.id.name, &patch_params(effect), &only_creating(object.to_json()))?
    };
    object_from(cluster, request, &object.id).await
}

pub(crate) async fn apply(
    cluster: &Connection,
    live: &Precondition<'_>,
    wanted: &Object,
    effect: Effect,
) -> Result<Object, ApiError> {
    let body = Patch::Apply(live.added_to(wanted.to_json()));
    let request = requests_about(live.id).patch(&live.id.name, &patch_params(effect).force(), &body)?;
    object_from(cluster, request, live.id).await
}

pub(crate) async fn patch(
    cluster: &Connection,
    live: &Precondition<'_>,
    merge_patch: &Value,
    effect: Effect,
) -> Result<Object, ApiError> {
    let body = Patch::Merge(live.added_to(merge_patch.clone()));
    let request = requests_about(live.id).patch(&live.id.name, &patch_params(effect), &body)?;
    object_from(cluster, request, live.id).await
}

/// An object that is already gone is no error.
pub(crate) async fn delete(cluster: &Connection, live: &Precondition<'_>, effect: Effect) -> Result<(), ApiError> {
    let params = DeleteParams {
        dry_run: effect == Effect::DryRun,
        propagation_policy: Some(PropagationPolicy::Background),
        preconditions: Some(Preconditions { uid: Some(live.uid.into()), resource_version: Some(live.version.into()) }),
        ..DeleteParams::default()
    };
    let mut request = requests_about(live.id).delete(&live.id.name, &params)?;
    if effect == Effect::DryRun {
        // kube says so only in the body, where an audit log does not show it.
        *request.uri_mut() = format!("{}?dryRun=All", live.id.path()).parse().map_err(http::Error::from)?;
    }
    match cluster.request(request).await {
        Ok(_) | Err(ApiError { code: 404, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

pub(crate) async fn patch_any_version(cluster: &Connection, id: &Id, merge_patch: Value) -> Result<(), ApiError> {
    let request = requests_about(id).patch(&id.name, &patch_params(Effect::Real), &Patch::Merge(merge_patch))?;
    cluster.request(request).await.map(drop)
}

pub(crate) async fn patch_status(cluster: &Connection, id: &Id, status: Value) -> Result<(), ApiError> {
    let body = Patch::Merge(json!({"status": status}));
    let request = requests_about(id).patch_subresource("status", &id.name, &patch_params(Effect::Real), &body)?;
    cluster.request(request).await.map(drop)
}
