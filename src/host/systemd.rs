//! Whether systemd runs this machine.

use std::path::Path;

/// The test of `sd_booted`. A container that shares the host's `/run` passes it too, but has another first process.
pub(crate) fn manages_machine() -> bool {
    let is_in_container = std::fs::read_to_string("/proc/1/comm").is_ok_and(|name| name.trim() != "systemd");
    Path::new("/run/systemd/system").is_dir() && !is_in_container
}
