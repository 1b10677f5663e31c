//! The writes that only put marks right, which `up` and `down` both make.

use crate::{apply::write::Write, id::Id, k8s::meta::Meta, ownership::installation::Installation};

/// What is ours only by its company is labelled first, since the changes that follow may end that company.
pub(super) fn labels(ids: &[Id], live: &Installation) -> Vec<Write> {
    ids.iter()
        .filter_map(|id| Write::label(live.object(id).filter(|it| !it.meta.terminating())?, live.title(id)?))
        .collect()
}

pub(super) fn loan_endings(live: &Installation) -> Vec<Write> {
    live.loans_to_end().into_iter().map(|(loan, patch)| Write::Widen(loan, patch)).collect()
}
