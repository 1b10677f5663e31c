//! One write of a plan. Each to a live object carries the title that the ownership rules gave.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    drift,
    report::{Action, Change},
};
use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s::{kinds, meta::Meta, object::Object},
    ownership::{
        managers::inherited_fields,
        verdict::{APPLIED, LABEL, Loan, Title, US, Verdict, labelled},
    },
};

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a plan holds few writes")]
pub(crate) enum Write {
    /// Fails if the object exists by then.
    Create(Object),
    Update(Title, Object),
    /// A merge patch.
    Patch(Title, Value),
    /// A merge patch that marks an object as ours. Its failure is a warning.
    Label(Title, Value),
    /// A merge patch to a borrowed CRD, after which we give up our hold on its fields.
    Widen(Loan, Value),
    Delete(Title),
    /// A delete that the garbage collector would make too, only later.
    Collect(Title),
}

impl Write {
    pub(crate) fn id(&self) -> &Id {
        match self {
            Self::Create(object) => &object.id,
            Self::Widen(loan, _) => loan.id(),
            Self::Update(title, _)
            | Self::Patch(title, _)
            | Self::Label(title, _)
            | Self::Delete(title)
            | Self::Collect(title) => title.id(),
        }
    }

    pub(crate) fn change(&self) -> Change {
        let (action, evidence) = match self {
            Self::Create(_) => (Action::Created, "it did not exist"),
            Self::Update(title, _) | Self::Patch(title, _) => (Action::Configured, title.evidence()),
            Self::Label(title, _) => (Action::Labelled, title.evidence()),
            Self::Widen(..) if self.only_marks() => (Action::Configured, "k3d-gpu gives up its hold on the versions"),
            Self::Widen(..) => (Action::Widened, "no other controller uses it, and it lacked fields"),
            Self::Delete(title) | Self::Collect(title) => (Action::Deleted, title.evidence()),
        };
        Change {
            object: self.id().clone(),
            owner: (!matches!(self, Self::Widen(..))).then_some(US),
            evidence: evidence.into(),
            action,
        }
    }

    /// The command can do without such a write, so its failure is a warning.
    pub(super) fn only_marks(&self) -> bool {
        match self {
            Self::Label(..) => true,
            Self::Widen(_, patch) => patch["spec"].is_null(),
            _ => false,
        }
    }

    /// Deleting a CRD or a namespace deletes all that is in it.
    pub(super) fn is_sweeping(&self) -> bool {
        matches!(self, Self::Delete(title) if [kinds::CRD, kinds::NAMESPACE].contains(&title.id().kind))
    }

    /// Marks the object at birth.
    pub(crate) fn create(wanted: Object) -> Self {
        Self::Create(stamped(wanted))
    }

    /// Labels an object that is ours by other evidence, and inherits kubectl's fields.
    pub(crate) fn label(live: &Object, title: &Title) -> Option<Self> {
        let fields = inherited_fields(live);
        let mut metadata = json!({"labels": {LABEL: US}});
        if let Some(fields) = &fields {
            metadata["managedFields"] = json!(fields);
        }
        (fields.is_some() || !labelled(live)).then(|| Self::Label(title.clone(), json!({"metadata": metadata})))
    }

    /// The write that brings an object to `wanted`, if one is needed, or the reason why we may not.
    pub(crate) fn towards(wanted: Object, live: Option<(&Object, &Verdict)>) -> Result<Option<Self>, Box<Finding>> {
        let Some((live, verdict)) = live else { return Ok(Some(Self::create(wanted))) };
        let Some(title) = verdict.title() else {
            return verdict.finding(&live.id, Reason::ForeignObject).map_or(Ok(None), |finding| Err(finding.into()));
        };
        let wanted = stamped(wanted);
        Ok(drift::differs(live, &wanted).then(|| Self::Update(title.clone(), wanted)))
    }
}

fn stamped(mut object: Object) -> Object {
    object.meta.set_label(LABEL, US);
    // A Secret's hash would help to guess it, and CRDs are compared field by field.
    if ![kinds::SECRET, kinds::CRD].contains(&object.id.kind) {
        let hash: String =
            Sha256::digest(object.to_json().to_string()).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        object.meta.set_annotation(APPLIED, &hash);
    }
    object
}
