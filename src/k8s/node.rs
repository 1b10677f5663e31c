//! Shorthand for the optional fields of a node.

use k8s_openapi::api::core::v1::{Node, NodeCondition};

pub(crate) trait NodeFacts {
    fn ready_condition(&self) -> Option<&NodeCondition>;
    fn allocatable(&self, resource: &str) -> Option<&str>;

    /// What kubelet says, unless the node is ready.
    fn why_not_ready(&self) -> Option<&str> {
        match self.ready_condition() {
            Some(ready) if ready.status == "True" => None,
            other => Some(other.and_then(|ready| ready.message.as_deref()).unwrap_or_default()),
        }
    }
}

impl NodeFacts for Node {
    fn ready_condition(&self) -> Option<&NodeCondition> {
        self.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")
    }

    fn allocatable(&self, resource: &str) -> Option<&str> {
        Some(&self.status.as_ref()?.allocatable.as_ref()?.get(resource)?.0)
    }
}
