//! One line of the gateway's log, which `sandbox traffic` reads back.

use serde::{Deserialize, Serialize};

pub(crate) const LOOKUP: u16 = 0;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TrafficRecord {
    pub(crate) time: String,
    /// The name of its claim, or of its pod if it has none.
    pub(crate) sandbox: String,
    pub(crate) pool: String,
    pub(crate) host: String,
    /// `LOOKUP` for a name that a sandbox asked DNS for.
    pub(crate) port: u16,
    pub(crate) allowed: bool,
}
