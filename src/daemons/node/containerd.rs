//! containerd's configuration.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{
    classes::runtime_classes,
    crun,
    folder::Folder,
    handlers,
    layout::{CONFIGURATION, CONTAINERD_CONFIGURATION, PLUGINS},
    record::Record,
};
use crate::{api::abilities::NVIDIA_CLASS, image::builtin};

pub(super) fn configure(record: &Record) -> Result<()> {
    let mut plain = json!({"runtime_type": "io.containerd.runc.v2"});
    if let Some(runtime) = crun::write_runtime()? {
        plain["options"] = json!({"BinaryName": runtime});
    }
    let mut runtimes = json!({"runc": plain});
    for class in runtime_classes(record) {
        let mut handler = plain.clone();
        let spec = if class == NVIDIA_CLASS {
            handler["options"] = json!({"BinaryName": handlers::write_gpu_runtime()?});
            handlers::nvidia_spec()
        } else {
            handlers::efficient_spec(record)?
        };
        let spec_file = format!("/run/{class}.json");
        fs::write(&spec_file, spec.to_string())?;
        handler["base_runtime_spec"] = spec_file.into();
        runtimes[class] = handler;
    }
    let cri = json!({
        "sandbox_image": builtin::PAUSE,
        "restrict_oom_score_adj": true,
        "disable_hugetlb_controller": true,
        "disable_apparmor": true,
        "cni": {"bin_dir": PLUGINS, "conf_dir": CONFIGURATION},
        "containerd": {"snapshotter": Folder::at(".").snapshotter(), "runtimes": runtimes},
    });
    let configuration = json!({
        "version": 2,
        "disabled_plugins": ["io.containerd.internal.v1.opt"],
        "plugins": {"io.containerd.grpc.v1.cri": cri},
    });
    Ok(fs::write(CONTAINERD_CONFIGURATION, toml::to_string(&configuration)?)?)
}
