//! One write of a plan. Each to a live object carries the title that the ownership rules gave.

use anyhow::Result;
use serde_json::{Value, json};

use super::report::{Action, Change};
use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s::{Meta, Object, covers, items, kinds},
    ownership::{APPLIED, Installation, LABEL, Loan, Title, US, Verdict, applied_fields, inherited_fields, labelled},
    sys::digest::sha256,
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
            Self::Widen(..) if self.only_marks() => {
                (Action::Configured, "k3d-gpu removes itself from the CRD's managedFields")
            }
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
    pub(super) fn is_cascading(&self) -> bool {
        matches!(self, Self::Delete(title) if [kinds::CRD, kinds::NAMESPACE].contains(&title.id().kind))
    }

    /// Marks the object at birth.
    pub(crate) fn create(wanted: Object) -> Self {
        Self::Create(stamped(wanted))
    }

    /// What is ours only by the objects beside it is labelled first, since the changes that follow may remove those.
    pub(crate) fn labels(ids: &[Id], live: &Installation) -> Vec<Self> {
        let label = |id: &Id| Self::label(live.object(id).filter(|it| !it.meta.terminating())?, live.title(id)?);
        ids.iter().filter_map(label).collect()
    }

    pub(crate) fn loan_endings(live: &Installation) -> Vec<Self> {
        live.loans_to_end().into_iter().map(|(loan, patch)| Self::Widen(loan, patch)).collect()
    }

    /// Labels an object that is ours by other evidence, and inherits kubectl's fields.
    fn label(live: &Object, title: &Title) -> Option<Self> {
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
        Ok(differs(live, &wanted).then(|| Self::Update(title.clone(), wanted)))
    }
}

fn stamped(mut object: Object) -> Object {
    object.meta.set_label(LABEL, US);
    // A Secret's hash would help to guess it, and CRDs are compared field by field.
    if ![kinds::SECRET, kinds::CRD].contains(&object.id.kind) {
        object.meta.set_annotation(APPLIED, &sha256(object.to_json().to_string())[..16]);
    }
    object
}

/// Whether a live object differs from what we would apply. What admission made of our own request is no difference:
/// such a field stays ours in `managedFields`, while one that somebody changes later does not.
fn differs(live: &Object, wanted: &Object) -> bool {
    let held = applied_fields(live);
    let marks = |object: &Object| json!({"labels": object.meta.labels, "annotations": object.meta.annotations});
    // A Secret has no hash to show that we now want another value, or one key less.
    if live.id.kind == kinds::SECRET {
        let mut held_keys =
            held["f:data"].as_object().into_iter().flatten().filter_map(|(key, _)| key.strip_prefix("f:"));
        return !covers(&marks(live), &marks(wanted))
            || !covers(&live.body["data"], &wanted.body["data"])
            || held_keys.any(|key| wanted.body["data"][key].is_null());
    }
    live.meta.annotation(APPLIED) != wanted.meta.annotation(APPLIED)
        || !is_as_applied(&marks(live), &marks(wanted), &held["f:metadata"])
        || !is_as_applied(&live.body, &wanted.body, held)
}

/// Whether each field of `wanted` is live, or else among the fields that are `held`.
fn is_as_applied(live: &Value, wanted: &Value, held: &Value) -> bool {
    if covers(live, wanted) {
        return true;
    }
    let Some(held_parts) = held.as_object() else { return false };
    // An empty set stands for the whole field.
    if held_parts.is_empty() {
        return true;
    }
    match wanted {
        Value::Object(fields) => {
            fields.iter().all(|(name, field)| is_as_applied(&live[name], field, &held[format!("f:{name}")]))
        }
        Value::Array(list) => list.iter().all(|item| {
            held_parts.iter().any(|(entry, held_item)| {
                let Some(key) = key_of(entry).filter(|key| has_key(item, key)) else { return false };
                let live_item = items(live).iter().find(|candidate| has_key(candidate, &key));
                is_as_applied(live_item.unwrap_or(&Value::Null), item, held_item)
            })
        }),
        _ => false,
    }
}

/// An item of a list stands in `managedFields` as `k:{"name":"main"}`.
fn key_of(entry: &str) -> Option<Value> {
    serde_json::from_str(entry.strip_prefix("k:")?).ok()
}

/// A part of the key that the item leaves out, such as a port's protocol, has its default.
fn has_key(item: &Value, key: &Value) -> bool {
    key.as_object().into_iter().flatten().all(|(name, part)| item[name].is_null() || item[name] == *part)
}
