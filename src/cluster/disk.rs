//! The disk that holds a local cluster. Once it is full the cluster fails in many ways, and none of them says why.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indicatif::HumanBytes;
use nix::sys::statvfs::statvfs;

use super::{access::Grant, driver::Driver, target::Target};
use crate::{
    apply::Report,
    daemons::node::folder::Folder,
    finding::{Check, Finding, Reason, State},
    sys::state::state_folder,
};

const FULL_BELOW_BYTES: u64 = 16 << 20;
const FULL_BELOW_INODES: u64 = 200;
/// etcd takes 64 MiB at a time, and a write that fails gives back what it had taken.
const LOW_BELOW_BYTES: u64 = 256 << 20;

pub(crate) struct Disk {
    folder: PathBuf,
    /// Without what is reserved for root, which a sandbox cannot use.
    free_bytes: u64,
    lacks_inodes: bool,
}

impl Disk {
    /// The folder need not exist yet.
    fn of_folder(folder: &Path) -> Option<Self> {
        let stats = folder.ancestors().find_map(|path| statvfs(path).ok())?;
        // The widths of these numbers differ between systems.
        #[allow(clippy::useless_conversion)]
        let (blocks, block_size, inodes) =
            (u64::from(stats.blocks_available()), u64::from(stats.fragment_size()), u64::from(stats.files_available()));
        // A file system that does not count blocks, or inodes, says that it has none at all.
        (stats.blocks() > 0).then(|| Self {
            folder: folder.into(),
            free_bytes: blocks.saturating_mul(block_size),
            lacks_inodes: stats.files() > 0 && inodes < FULL_BELOW_INODES,
        })
    }

    pub(crate) fn of_state_folder() -> Option<Self> {
        Self::of_folder(&state_folder().ok()?)
    }

    /// `None` unless the target is a local cluster of this machine and its disk is short of space.
    pub(crate) fn if_short_for(target: &Target) -> Option<Self> {
        let name = target.name_in_context()?;
        let folder = if Folder::of(&name).and_then(|folder| folder.exists()).unwrap_or(false) {
            state_folder().ok()?
        } else {
            Grant::find(&name).ok()?.filter(|grant| grant.driver == Driver::Local)?.roots_state_folder()?
        };
        let disk = Self::of_folder(&folder).filter(Self::is_short)?;
        (target.is_by_name() || target.name_on_this_machine() == Some(name)).then_some(disk)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.free_bytes < FULL_BELOW_BYTES || self.lacks_inodes
    }

    pub(super) fn is_short(&self) -> bool {
        self.free_bytes < LOW_BELOW_BYTES || self.lacks_inodes
    }

    pub(crate) fn complaint(&self) -> String {
        let state = if self.is_full() { "is full" } else { "is nearly full" };
        let left = if self.lacks_inodes { "no inodes".into() } else { HumanBytes(self.free_bytes).to_string() };
        format!("the disk that holds {} {state}, with {left} left; free some space on it", self.folder.display())
    }

    pub(crate) fn finding(&self) -> Finding {
        let way_out = "`k3d-gpu down` also works on a full disk, and removes the cluster with all in it";
        Finding::new(Reason::DiskFull, format!("{}, and try again. {way_out}", self.complaint()))
    }

    pub(crate) fn check(&self) -> Check {
        if self.is_short() {
            return Check::new(if self.is_full() { State::Fail } else { State::Warn }, "disk", self.complaint());
        }
        Check::ok("disk", format!("{} are free for {}", HumanBytes(self.free_bytes), self.folder.display()))
    }

    /// Puts the likely cause before the failures that it has led to.
    pub(crate) fn explain(&self, report: &mut Report) {
        let is_told = report.problems.iter().any(|problem| problem.reason == Reason::DiskFull)
            || report.checks.iter().any(|check| check.name == "disk");
        if is_told {
            return;
        }
        if self.is_full() {
            report.problems.insert(0, self.finding());
        } else {
            report.warn(self.complaint());
        }
    }
}

/// For a command that would otherwise wait out its timeout for a pod that cannot start.
pub(crate) fn require_space(target: &Target) -> Result<()> {
    match Disk::if_short_for(target).filter(Disk::is_full) {
        Some(disk) => bail!(disk.finding()),
        None => Ok(()),
    }
}
