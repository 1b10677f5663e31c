//! The reconciler of Sandboxes. Start at `reconcile.rs`.

mod decision;
pub(super) mod observed;
mod reconcile;
mod status;

pub(super) use reconcile::reconcile;
