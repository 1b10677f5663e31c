//! crun starts a container or a command sooner than runc, and with less CPU time.

use anyhow::Result;

use super::{cgroups::groups, script};
use crate::sys::{invocation::quoted, programs};

const SCRIPT: &str = include_str!("crun.sh");
const RUNTIME: &str = "/run/crun-runtime";

/// Writes a program that stands in for runc, and returns its path; `None` if there is no crun that suits. conda-forge's is
/// built without eBPF. One on PATH is not used, since older ones refuse hybrid cgroups.
pub(super) fn write_runtime() -> Result<Option<&'static str>> {
    let crun = programs::tools().join("bin/crun");
    if !crun.is_file() || groups::version().needs_ebpf() {
        return Ok(None);
    }
    script::write(RUNTIME, &format!("crun={}\n{SCRIPT}", quoted(&crun.to_string_lossy())))?;
    Ok(Some(RUNTIME))
}
