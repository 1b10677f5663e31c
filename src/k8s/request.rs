//! Helps to build kube's requests.

use kube::core::{Request, params::Patch};
use serde_json::Value;

use crate::id::Id;

/// kube's builder for the requests about this object.
pub(crate) fn requests_about(id: &Id) -> Request {
    Request::new(id.kind.path(id.namespace.as_deref()))
}

/// An apply that can only create: no live object has this version, so the server creates it or answers 409.
pub(crate) fn only_creating(mut object: Value) -> Patch<Value> {
    object["metadata"]["resourceVersion"] = "1".into();
    Patch::Apply(object)
}
