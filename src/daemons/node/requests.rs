//! What a local node does for whoever may exec in a sandbox. An exec of `PROGRAM` runs on the node and not in the
//! container, so Kubernetes authorizes and carries it as any other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;

/// Its one argument is a `Request`.
pub(crate) const PROGRAM: &str = "k3d-gpu-node";
/// What it prints when it has succeeded, since Kubernetes also reports success when it loses the node.
pub(crate) const DONE: &str = "done\n";
/// The channel of a `Start`. It is followed by the channels of an exec, whose status is an `Ended`.
pub(crate) const START: u8 = 5;
/// A write that the limit on one file refused leaves a little less than that limit.
pub(crate) const AS_GOOD_AS_FULL: f64 = 0.99;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Takes a snapshot of what the sandbox has changed. It is deleted once it has not been used for `life`.
    Save {
        snapshot: String,
        life: Duration,
    },
    /// Gives a new sandbox those changes.
    Restore {
        snapshot: String,
    },
    Delete {
        snapshot: String,
    },
    /// Runs commands one after another, each in a new container. Stdin and stdout carry `frames`.
    RunJobs {
        snapshot: Option<String>,
    },
}

pub(crate) fn frames() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(256 << 20).new_codec()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    /// Otherwise it finds the files of the command before it.
    pub(crate) is_new_job: bool,
    pub(crate) words: Vec<String>,
    /// A file that is put into `/dev/shm` first: its name and its text.
    pub(crate) script: Option<(String, String)>,
    /// They count from its first byte on stdout. k3d-gpu's own commands have none, not even on the disk.
    pub(crate) limits: Option<TimeLimits>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct TimeLimits {
    pub(crate) wall: Option<Duration>,
    pub(crate) cpu: Option<Duration>,
}

/// A limit that was passed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ExceededLimit {
    Memory,
    Disk,
    Time,
    CpuTime,
}

/// What a command has used, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu: Option<Duration>,
    /// Of its container since that started, with the files that it has cached.
    pub(crate) peak_memory: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ended {
    /// The runtime's.
    pub(crate) code: Option<i32>,
    pub(crate) exceeded: Option<ExceededLimit>,
    /// Only of a command that the node has killed.
    pub(crate) usage: Usage,
}
