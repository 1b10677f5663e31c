//! containerd's configuration.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{
    crun, handlers,
    layout::{CONFIGURATION, CONTAINERD_CONFIGURATION, PLUGINS},
    record::Record,
    snapshotter::snapshotter,
};
use crate::image::builtin;

pub(super) fn configure(record: &Record) -> Result<()> {
    const RUNC: &str = "io.containerd.runc.v2";
    let mut plain = json!({"runtime_type": RUNC});
    if let Some(runtime) = crun::write_runtime()? {
        plain["options"] = json!({"BinaryName": runtime});
    }
    let mut runtimes = json!({"runc": plain});
    for handler in handlers::wanted_by(record) {
        let spec_file = format!("/run/{}.json", handler.class);
        (handler.spec)(record)?.save(&spec_file)?;
        runtimes[handler.class] = plain.clone();
        runtimes[handler.class]["base_runtime_spec"] = spec_file.into();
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
