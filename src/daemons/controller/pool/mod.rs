//! The reconciler of SandboxWarmPools. Start at `reconcile.rs`.

mod decision;
mod reconcile;

pub(super) use reconcile::reconcile;
