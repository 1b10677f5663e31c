//! Whose an object is, and the rights that follow from that.

use crate::{
    finding::{Finding, Reason},
    id::Id,
    k8s::{FIELD_MANAGER, Meta, Object},
};

/// Our field manager, and the value of our label.
pub(crate) const US: &str = FIELD_MANAGER;
pub(crate) const LABEL: &str = "app.kubernetes.io/managed-by";
/// A hash of what we last applied. It shows a field that we have since dropped, which comparing values cannot.
pub(crate) const APPLIED: &str = "k3d-gpu.io/applied";

/// The right to change or delete one version of one object. Only `ownership` can grant it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Title {
    id: Id,
    uid: String,
    version: String,
    evidence: String,
}

impl Title {
    pub(super) fn to_version(id: &Id, uid: &str, version: &str, evidence: String) -> Self {
        Self { id: id.clone(), uid: uid.into(), version: version.into(), evidence }
    }

    pub(super) fn new(object: &Object, evidence: impl Into<String>) -> Self {
        let version = object.meta.resource_version.as_deref().unwrap_or_default();
        Self::to_version(&object.id, object.meta.uid(), version, evidence.into())
    }

    pub(crate) fn id(&self) -> &Id {
        &self.id
    }

    pub(crate) fn uid(&self) -> &str {
        &self.uid
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    pub(crate) fn evidence(&self) -> &str {
        &self.evidence
    }
}

/// The right to add fields to a CRD that is not ours, and nothing else.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Loan(pub(super) Title);

impl Loan {
    pub(crate) fn id(&self) -> &Id {
        self.0.id()
    }

    pub(crate) fn uid(&self) -> &str {
        self.0.uid()
    }

    pub(crate) fn version(&self) -> &str {
        self.0.version()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EvidenceKind {
    /// A label, an annotation or an owner reference.
    Mark,
    /// Only a field manager, which outlives an uninstall.
    Manager,
    /// Our controller, with an image that someone set by hand.
    Edit,
    /// Our controller, with another image applied over it.
    Takeover,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owner {
    pub(crate) name: String,
    pub(crate) evidence: String,
    pub(crate) kind: EvidenceKind,
    /// The command that uninstalls it, where the marks tell.
    pub(crate) removal: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Ours(Title),
    /// Only kubectl or the control plane wrote it.
    Unmarked,
    Foreign(Owner),
}

impl Verdict {
    pub(crate) fn title(&self) -> Option<&Title> {
        if let Self::Ours(title) = self { Some(title) } else { None }
    }

    pub(crate) fn owner(&self) -> Option<&Owner> {
        if let Self::Foreign(owner) = self { Some(owner) } else { None }
    }

    /// `None` for an object that is unmarked.
    pub(crate) fn owners_name(&self) -> Option<String> {
        self.title().map(|_| US.into()).or(self.owner().map(|owner| owner.name.clone()))
    }

    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Ours(_) => "k3d-gpu's".into(),
            Self::Unmarked => "unmarked, not k3d-gpu's".into(),
            Self::Foreign(owner) => format!("belongs to {}", owner.name),
        }
    }

    /// Why the object is not ours. `reason` applies when it is another's.
    pub(crate) fn finding(&self, id: &Id, reason: Reason) -> Option<Finding> {
        match self {
            Self::Ours(_) => None,
            Self::Unmarked => {
                Some(Finding::about(id, Reason::Unmarked, "has no k3d-gpu label, so someone else made it"))
            }
            Self::Foreign(owner) => Some(Finding::about(id, reason, &owner.evidence).owned_by(&owner.name)),
        }
    }
}

pub(crate) fn labelled(object: &Object) -> bool {
    object.meta.label(LABEL) == Some(US)
}
