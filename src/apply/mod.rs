//! Carries out plans against a cluster, safely. Knows nothing of sandboxes.

mod connection;
mod converge;
mod discovery;
mod drift;
mod execute;
mod fence;
pub mod health;
mod lock;
mod plan;
mod report;
pub mod wait;

pub use connection::{Connection, Detail, Rejection, Source};
pub use converge::{Mode, converge};
pub use discovery::{deletable_kinds, is_served};
pub(crate) use execute::rehearse;
pub use execute::{discard, perform};
pub use fence::Scope;
pub use plan::{Plan, Step, Write};
pub use report::{Action, Change, Outcome, Report};
