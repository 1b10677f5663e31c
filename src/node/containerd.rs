//! containerd's configuration.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{
    handlers,
    layout::{CONFIGURATION, CONTAINERD_CONFIGURATION, PLUGINS},
    record::Record,
    snapshotter::snapshotter,
};
use crate::image::builtin;

pub(super) fn configure(record: &Record) -> Result<()> {
    // crun is quicker, but an exec does not get its container's oom_score_adj there. A command that passes the memory limit
    // would then end the sandbox, and not itself.
    const RUNC: &str = "io.containerd.runc.v2";
    let mut runtimes = json!({"runc": {"runtime_type": RUNC}});
    for handler in handlers::wanted_by(record) {
        let spec_file = format!("/run/{}.json", handler.class);
        (handler.spec)(record)?.save(&spec_file)?;
        runtimes[handler.class] = json!({"runtime_type": RUNC, "base_runtime_spec": spec_file});
        if let Some(write_runtime) = handler.runtime {
            runtimes[handler.class]["options"] = json!({"BinaryName": write_runtime()?});
        }
    }
    let cri = json!({
        "sandbox_image": builtin::PAUSE,
        "restrict_oom_score_adj": true,
        "disable_hugetlb_controller": true,
        "disable_apparmor": true,
        "cni": {"bin_dir": PLUGINS, "conf_dir": CONFIGURATION},
        "containerd": {"snapshotter": snapshotter(".".as_ref()), "runtimes": runtimes},
    });
    let configuration = json!({
        "version": 2,
        "disabled_plugins": ["io.containerd.internal.v1.opt"],
        "plugins": {"io.containerd.grpc.v1.cri": cri},
    });
    Ok(fs::write(CONTAINERD_CONFIGURATION, toml::to_string(&configuration)?)?)
}
