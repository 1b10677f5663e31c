//! How much of the node's disk a pod takes.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use crate::{
    daemons::node::{
        cgroups::hierarchy::mounts_in,
        linux::{
            pods,
            pods::{Container, empty_dirs_of, folder_of},
        },
    },
    sys::programs,
};

/// An empty file takes an inode, and a disk has only so many.
pub(super) const SMALLEST_FILE: u64 = 4096;
const LARGE_FILE: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct DiskUsage {
    pub(crate) bytes: u64,
    /// One with no name has its path below `/proc`.
    pub(super) large_files: Vec<PathBuf>,
    /// The inodes that may be met again.
    shared: HashSet<u64>,
}

struct Entry {
    links: u64,
    inode: u64,
    blocks: u64,
    path: PathBuf,
}

impl Entry {
    const FORMAT: &str = r"%n %i %b %p\0";

    fn parse(record: &[u8]) -> Option<Self> {
        let mut fields = record.splitn(4, |byte| *byte == b' ');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
        Some(Self {
            links: number()?,
            inode: number()?,
            blocks: number()?,
            path: OsStr::from_bytes(fields.next()?).into(),
        })
    }
}

impl DiskUsage {
    fn add(&mut self, entry: Entry) {
        if entry.links != 1 && !self.shared.insert(entry.inode) {
            return;
        }
        let bytes = entry.blocks * 512;
        self.bytes += bytes.max(SMALLEST_FILE);
        if bytes >= LARGE_FILE {
            self.large_files.push(entry.path);
        }
    }
}

pub(super) fn of_pod(uid: &str) -> Result<DiskUsage> {
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let containers = pods::containers_of(uid);
    let mut folders = vec![empty_dirs_of(uid), folder_of(uid).join("containers")];
    folders.extend(containers.iter().map(|container| writable_layer(&container.root, &mounts)));
    count(folders, &containers)
}

/// With the files that these containers hold open there.
pub(in crate::daemons::node::linux) fn count(mut folders: Vec<PathBuf>, containers: &[Container]) -> Result<DiskUsage> {
    folders.retain(|folder| folder.exists());
    let mut total = DiskUsage::default();
    if folders.is_empty() {
        return Ok(total);
    }
    // find fails when a file goes while it counts, and still lists the others.
    let mut find = programs::command("find")?;
    find.args(&folders).args(["-xdev", "-printf", Entry::FORMAT]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut find = find.spawn().context("cannot run find")?;
    let records = find.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(0));
    records.map_while(Result::ok).filter_map(|record| Entry::parse(&record)).for_each(|entry| total.add(entry));
    find.wait()?;
    anyhow::ensure!(total.bytes > 0, "find listed nothing; the node needs GNU find");

    let devices = Vec::from_iter(folders.iter().filter_map(|folder| folder.metadata().ok()).map(|it| it.dev()));
    unlinked_files(containers, &devices).for_each(|entry| total.add(entry));
    Ok(total)
}

/// What a container has written over its image. Without overlayfs it has a whole copy, which kubelet counts too.
fn writable_layer(root: &Path, mountinfo: &str) -> PathBuf {
    let mount = mounts_in(mountinfo).filter(|mount| mount.mount_point == root).last();
    mount.and_then(|mut mount| mount.super_options.remove("upperdir")?).map_or(root.into(), PathBuf::from)
}

/// A file that is open or mapped, and has no name, is in no folder.
fn unlinked_files(containers: &[Container], devices: &[u64]) -> impl Iterator<Item = Entry> {
    let processes = containers.iter().flat_map(Container::processes);
    let lists = processes.flat_map(|pid| ["fd", "map_files"].map(|list| fs::read_dir(format!("/proc/{pid}/{list}"))));
    lists.flatten().flatten().flatten().filter_map(|link| {
        let file = link.path().metadata().ok()?;
        // Over layers on several file systems, a file has another device than its folder.
        let is_on_overlay = || statfs(&link.path()).is_ok_and(|it| it.filesystem_type() == OVERLAYFS_SUPER_MAGIC);
        let is_unlinked = file.is_file() && file.nlink() == 0 && (devices.contains(&file.dev()) || is_on_overlay());
        is_unlinked.then(|| Entry { links: 0, inode: file.ino(), blocks: file.blocks(), path: link.path() })
    })
}
