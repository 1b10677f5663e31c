//! CUDA needs `/dev/nvidia-uvm`, which its first use on the host makes. A container cannot make it.

use anyhow::{Context, Result};
use procfs_core::{Devices, FromRead};

use super::{gpus, programs};
use crate::config::variables;

pub(crate) fn make_if_missing() -> Result<()> {
    let device = variables::sysroot().join("dev/nvidia-uvm");
    // WSL2 has neither kind of file.
    if device.exists() || gpus::card_files().is_empty() {
        return Ok(());
    }
    if programs::find("nvidia-modprobe").is_some() {
        return programs::output(programs::command("nvidia-modprobe")?.args(["-u", "-c=0"])).map(drop);
    }
    if major_number()?.is_none() {
        programs::output(programs::command("modprobe")?.arg("nvidia-uvm"))?;
    }
    let major = major_number()?.context("the kernel has no device named nvidia-uvm")?;
    // udev may have made it when the module was loaded.
    if !device.exists() {
        programs::output(programs::command("mknod")?.args(["-m", "666"]).arg(&device).args(["c", &major, "0"]))?;
    }
    Ok(())
}

fn major_number() -> Result<Option<String>> {
    let file = variables::sysroot().join("proc/devices");
    let devices = Devices::from_file(&file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(devices.char_devices.iter().find(|device| device.name == "nvidia-uvm").map(|device| device.major.to_string()))
}
