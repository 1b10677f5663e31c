//! Tells a write that a new plan may get through from one that will fail again.

use super::{fence_policy, write::Write};
use crate::{
    id::Id,
    k8s::{
        connection::Connection,
        discovery::is_served,
        error::{ApiError, Fault},
        kinds,
        meta::Meta,
        rights::may,
        source::Detail,
    },
};

/// Whether the write failed because the cluster is no longer as it was observed.
pub(super) async fn is_overtaken(cluster: &Connection, write: &Write, error: &ApiError) -> bool {
    if matches!(error.code, 404 | 409) || error.fault == Fault::NamespaceIsTerminating {
        return true;
    }
    // A policy's denial always has the policy's name.
    if error.message.contains(fence_policy::NAME) {
        return true;
    }
    matches!((write, error.code), (Write::Create(_), 403 | 405)) && is_going(cluster, write.id()).await
}

/// The server's refusal of a new object for this reason has no code of its own.
async fn is_going(cluster: &Connection, id: &Id) -> bool {
    let kind = &id.kind;
    if kind.group.is_empty() {
        return false;
    }
    match cluster.get(&kinds::CRD.named(&kind.resource()), Detail::Metadata).await {
        Ok(Some(crd)) => crd.meta.terminating(),
        // Rights are checked first, so a user who lacks them is also refused a kind that is still to come.
        Ok(None) => matches!(is_served(cluster, kind).await, Ok(false)) && may(cluster, "patch", id).await,
        Err(_) => false,
    }
}
