//! This machine's NVIDIA GPUs, and the files that a container needs to use them.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use procfs_core::{Devices, FromRead};
use serde::Serialize;

use super::{child, child::Limit, programs, state::entries_of, variables};

/// WSL2 keeps `nvidia-smi` here too, and sudo's PATH lacks it.
const WSL_LIBRARIES: &str = "usr/lib/wsl/lib";
/// Windows's own driver files, which WSL2's libraries load by this path.
pub(crate) const WSL_DRIVER_STORE: &str = "usr/lib/wsl/drivers";
const LIBRARY_FOLDERS: [&str; 6] = [
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
    "usr/local/nvidia/lib64",
    WSL_LIBRARIES,
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Gpu {
    pub(crate) name: String,
    pub(crate) memory_mib: Option<u64>,
    pub(crate) driver: Option<String>,
}

fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let is_wanted = |path: &PathBuf| path.file_name().and_then(|name| name.to_str()).is_some_and(&wanted);
    entries_of(folder).into_iter().filter(is_wanted).collect()
}

/// The GPUs, or why a driver that is there does not work.
pub(crate) fn ask_driver() -> Result<Vec<Gpu>> {
    if variables::vendor_choice("nvidia") == Some(false) {
        return Ok(Vec::new());
    }
    let cards = card_files();
    let Some(smi) = smi() else {
        return Ok(cards.iter().map(|_| Gpu { name: "NVIDIA GPU".into(), memory_mib: None, driver: None }).collect());
    };
    let query = ["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"];
    let output = child::output(Command::new(smi).args(query), Limit::Query)?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    match output.status.code() {
        Some(0) => Ok(stdout.lines().filter_map(parse).collect()),
        // No device, or no driver for one that shows no sign of being there: the tool alone is installed.
        Some(6 | 9) if cards.is_empty() => Ok(Vec::new()),
        _ => {
            let said = format!("{} {}", stdout.trim(), String::from_utf8_lossy(&output.stderr).trim());
            bail!("nvidia-smi failed: {}", said.trim())
        }
    }
}

/// The numbers of the GPUs in MIG mode, which run no program but in one of their instances.
pub(crate) fn in_mig_mode() -> Result<Vec<usize>> {
    let Some(smi) = smi() else { return Ok(Vec::new()) };
    // A driver from before MIG refuses the question, and so names none.
    let query = ["--query-gpu=mig.mode.current", "--format=csv,noheader"];
    let output = child::output(Command::new(smi).args(query), Limit::Query)?;
    let modes = String::from_utf8_lossy(&output.stdout);
    Ok(modes.lines().enumerate().filter(|(_, mode)| mode.trim() == "Enabled").map(|(number, _)| number).collect())
}

fn parse(line: &str) -> Option<Gpu> {
    let mut fields = line.rsplitn(3, ',').map(str::trim);
    let driver = fields.next()?;
    let memory = fields.next()?;
    let name = fields.next()?;
    let driver = driver.starts_with(|c: char| c.is_ascii_digit()).then(|| driver.into());
    Some(Gpu { name: name.into(), memory_mib: memory.trim_end_matches(" MiB").parse().ok(), driver })
}

pub(crate) fn smi() -> Option<PathBuf> {
    let of_wsl = variables::sysroot().join(WSL_LIBRARIES).join("nvidia-smi");
    programs::find("nvidia-smi").or(of_wsl.is_file().then_some(of_wsl))
}

pub(crate) fn toolkit_runtime() -> Option<PathBuf> {
    programs::find("nvidia-container-runtime")
}

/// The device files that each stand for one GPU. WSL2 has none.
pub(crate) fn card_files() -> Vec<PathBuf> {
    entries(&variables::sysroot().join("dev"), |name| {
        name.strip_prefix("nvidia").is_some_and(|minor| minor.parse::<u32>().is_ok())
    })
}

pub(crate) fn device_files() -> Vec<PathBuf> {
    entries(&variables::sysroot().join("dev"), |name| name.starts_with("nvidia") || name == "dxg")
}

pub(crate) fn driver_libraries() -> Vec<PathBuf> {
    let of_driver = |name: &str| {
        name.contains(".so")
            && ["libcuda.", "libnvidia-", "libnvcuvid.", "libdxcore."].iter().any(|it| name.starts_with(it))
    };
    let mut libraries: Vec<_> =
        LIBRARY_FOLDERS.iter().flat_map(|folder| entries(&variables::sysroot().join(folder), of_driver)).collect();
    libraries.retain(|library| library.is_file());
    libraries.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    libraries.dedup_by(|a, b| a.file_name() == b.file_name());
    libraries
}

/// CUDA needs `/dev/nvidia-uvm`, which its first use on the host makes. A container cannot make it.
pub(crate) fn make_uvm_device() -> Result<()> {
    let device = variables::sysroot().join("dev/nvidia-uvm");
    // WSL2 has neither kind of file.
    if device.exists() || card_files().is_empty() {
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

#[test]
fn reads_each_form_that_nvidia_smi_prints() {
    let gpu = |name: &str, memory_mib, driver: Option<&str>| {
        Some(Gpu { name: name.into(), memory_mib, driver: driver.map(Into::into) })
    };
    assert_eq!(parse("NVIDIA GB10, [N/A], 580.126.09"), gpu("NVIDIA GB10", None, Some("580.126.09")));
    assert_eq!(parse("RTX 2070, Max-Q, 7979 MiB, [Unknown Error]"), gpu("RTX 2070, Max-Q", Some(7979), None));
    assert_eq!(parse(""), None);
}
