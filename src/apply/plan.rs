//! A plan is data.

use super::write::Write;
use crate::{finding::Finding, id::Kind, k8s::Wait};

/// Where new objects are to be denied.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scope {
    /// Denied in every namespace.
    pub(crate) kinds: Vec<Kind>,
    /// Every kind is denied in these.
    pub(crate) namespaces: Vec<String>,
}

impl Scope {
    pub(super) fn includes(&self, other: &Self) -> bool {
        other.kinds.iter().all(|kind| self.kinds.contains(kind))
            && other.namespaces.iter().all(|name| self.namespaces.contains(name))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// Sent at once, in no order.
    Write(Vec<Write>),
    Wait(Wait),
    /// Deny new objects, then observe and plan again, before the steps that follow.
    Fence(Scope),
    Lift,
    Replan,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    /// Cheaper writes that the preflight tries in place of those to the same objects.
    pub(crate) dry_run_substitutes: Vec<Write>,
    pub(crate) kept: Vec<Finding>,
    /// With no steps, a refusal. Otherwise the run fails after them.
    pub(crate) problems: Vec<Finding>,
    pub(crate) summary: Option<String>,
    pub(crate) ways_out: Vec<(String, String)>,
    pub(crate) warnings: Vec<String>,
}

impl Plan {
    pub(crate) fn refusal(summary: impl Into<String>, problems: Vec<Finding>) -> Self {
        Self { summary: Some(summary.into()), problems, ..Self::default() }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.steps.is_empty() && !self.problems.is_empty()
    }

    pub(crate) fn way_out(mut self, command: impl Into<String>, effect: impl Into<String>) -> Self {
        self.ways_out.push((command.into(), effect.into()));
        self
    }

    pub(crate) fn write(&mut self, writes: impl IntoIterator<Item = Write>) {
        let writes = Vec::from_iter(writes);
        if !writes.is_empty() {
            self.steps.push(Step::Write(writes));
        }
    }

    pub(crate) fn wait(&mut self, wait: impl Into<Option<Wait>>) {
        self.steps.extend(wait.into().map(Step::Wait));
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = &Write> {
        self.steps.iter().flat_map(|step| if let Step::Write(writes) = step { writes.as_slice() } else { &[] })
    }
}
