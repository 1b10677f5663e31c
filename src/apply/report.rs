//! What a command did, kept and could not do.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    finding::{Check, Finding, Reason, State},
    id::Id,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    #[default]
    Done,
    /// A dry run.
    Planned,
    Refused,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Created,
    Configured,
    Labelled,
    Widened,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Change {
    pub(crate) object: Id,
    pub(crate) owner: Option<&'static str>,
    /// What gave us the right.
    pub(crate) evidence: String,
    #[serde(rename = "reason")]
    pub(crate) action: Action,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub(crate) outcome: Outcome,
    /// One sentence: the result, or what is wrong.
    pub(crate) summary: Option<String>,
    pub(crate) changes: Vec<Change>,
    pub(crate) kept: Vec<Finding>,
    pub(crate) problems: Vec<Finding>,
    /// Commands that lead out of a refusal, each with what it does.
    #[serde(rename = "waysOut")]
    pub(crate) ways_out: Vec<(String, String)>,
    pub(crate) warnings: Vec<String>,
    pub(crate) checks: Vec<Check>,
    /// Fields that only some commands have.
    #[serde(flatten)]
    pub(crate) details: Map<String, Value>,
}

impl Report {
    pub(crate) fn saying(summary: impl Into<String>) -> Self {
        Self { summary: Some(summary.into()), ..Self::default() }
    }

    pub(crate) fn with(mut self, detail: &str, value: impl Serialize) -> Self {
        self.details.insert(detail.into(), serde_json::json!(value));
        self
    }

    pub(crate) fn succeeded(&self) -> bool {
        matches!(self.outcome, Outcome::Done | Outcome::Planned)
    }

    pub(crate) fn fail(&mut self, problem: impl Into<Finding>) {
        self.outcome = Outcome::Failed;
        self.problems.push(problem.into());
    }

    /// An object that was changed in two steps is listed once.
    pub(super) fn add_change(&mut self, change: Change) {
        if change.action != Action::Configured || !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(crate) fn add_checks(&mut self, checks: impl IntoIterator<Item = Check>) {
        for check in checks {
            if check.state == State::Fail {
                self.summary = None;
                let evidence = if check.object.is_some() {
                    check.detail.clone()
                } else {
                    format!("{}: {}", check.name, check.detail)
                };
                self.fail(Finding { object: check.object.clone(), ..Finding::new(Reason::Unhealthy, evidence) });
            }
            self.checks.push(check);
        }
    }
}
