//! Snapshots of what a sandbox has changed, as layers of overlayfs. Start at `store.rs`.

mod copy;
mod store;

pub(super) use store::{Snapshot, delete, restore, save, sweep, write_layer};
