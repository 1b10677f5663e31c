//! What to say of a cluster that is not there.

use crate::finding::{Finding, Reason};

pub(super) fn stopped(name: &str, way_to_start: &str) -> Finding {
    Finding::new(Reason::ReadFailed, format!("cluster {name} is stopped; `{way_to_start}` starts it"))
}

pub(super) fn missing(name: &str) -> anyhow::Error {
    anyhow::anyhow!("there is no cluster named {name}; `k3d-gpu up` makes it, and --cluster names another")
}
