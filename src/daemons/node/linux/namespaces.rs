//! Gives the cluster namespaces of its own, and a private view of the machine within them.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};

use crate::daemons::node::{
    cgroups::{groups, hierarchy::hierarchies},
    folder::{Folder, record_here},
    layout::INSIDE,
    record::{Process, Record},
};

const UNCOVERED_PROC: &str = "/run/proc";
/// kubelet would write these for the whole machine, so it is shown files that already hold its values.
const MACHINE_WIDE: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

/// Starts the first process, which inherits the API's listening socket as stdin. Must run with one thread.
pub(crate) fn launch() -> Result<()> {
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let folder = Folder::at(".");
    let mut record = record_here()?;
    record.cgroups = groups::paths(&record.name)?;
    // Saved before they are made, so that `down` finds all that a killed launcher leaves.
    folder.save(&record)?;
    groups::enter(&record.cgroups)?;
    unshare(
        CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWCGROUP,
    )
    .context("cannot create namespaces; in a container, run it with --privileged")?;
    for group in &record.cgroups {
        groups::version().make_room_for_pods(group)?;
    }
    let mut init = Command::new(std::env::current_exe()?).args(["local", "init"]).spawn()?;
    let saved =
        Process::find(init.id()).context("the first process ended at once").and_then(|it| folder.save_init(&it));
    saved.inspect_err(|_| drop(init.kill()))
}

fn mount_at(
    source: &str,
    target: impl AsRef<Path>,
    filesystem: Option<&str>,
    flags: MsFlags,
    options: Option<&str>,
) -> Result<()> {
    let target = target.as_ref();
    mount(Some(source), target, filesystem, flags, options)
        .with_context(|| format!("cannot mount {source} on {}", target.display()))
}

fn bind(source: &str, target: &str) -> Result<()> {
    mount_at(source, target, None, MsFlags::MS_BIND, None)
}

/// Leaves the machine's network and mounts. `launch` cannot: the gateway needs a hold on both.
pub(super) fn isolate(record: &Record) -> Result<()> {
    // These two come first, so that nothing below reaches the host.
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).context("cannot create namespaces")?;
    mount_at("none", "/", None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None)?;
    mount_at("proc", "/proc", Some("proc"), MsFlags::empty(), None)?;
    nix::unistd::sethostname(record.node())?;
    for hierarchy in hierarchies()? {
        umount2(hierarchy.mount_point(), MntFlags::MNT_DETACH)?;
        let filesystem = hierarchy.filesystem();
        let options = hierarchy.options_to_remount();
        mount_at(filesystem, hierarchy.mount_point(), Some(filesystem), MsFlags::empty(), Some(&options))?;
    }
    mount_at("tmpfs", "/run", Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
    for folder in [INSIDE, "lib", "log"] {
        fs::create_dir_all(folder)?;
    }
    bind(".", INSIDE)?;
    std::env::set_current_dir(INSIDE)?;
    bind("lib", "/var/lib")?;
    bind("log", "/var/log")?;
    for (setting, value) in MACHINE_WIDE {
        let real = format!("/proc/sys/{setting}");
        let stand_in = format!("/run/{}", setting.replace('/', "."));
        if Path::new(&real).exists() {
            fs::write(&stand_in, format!("{value}\n"))?;
            bind(&stand_in, &real)?;
        }
    }
    // A user namespace may mount a /proc only where there is one with nothing covered.
    fs::create_dir(UNCOVERED_PROC)?;
    mount_at("proc", UNCOVERED_PROC, Some("proc"), MsFlags::empty(), None)?;
    // containerd forwards a port to `localhost` in the pod, and many machines give that name no IPv6 address.
    if let Ok(hosts) = fs::read("/etc/hosts") {
        fs::write("/run/hosts", [b"127.0.0.1 localhost\n::1 localhost\n", &hosts[..]].concat())?;
        bind("/run/hosts", "/etc/hosts")?;
    }
    mount_at("none", "/", None, MsFlags::MS_REC | MsFlags::MS_SHARED, None)
}
