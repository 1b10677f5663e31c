//! The reconciler of SandboxClaims. Start at `reconcile.rs`.

pub(super) mod adoption;
mod decision;
mod reconcile;
mod status;
pub(super) mod waitlist;

pub(super) use reconcile::reconcile;
