//! What the two drivers share: their names, what `up` is told, and their errors.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    finding::{Check, Finding, Reason, State, adding},
    sys::{cpus::CpuSet, gpus, signal},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Driver {
    /// k3s in Docker
    K3d,
    /// Kubernetes straight on this machine, in namespaces of its own; needs root
    #[serde(other)]
    Local,
}

impl Driver {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::K3d => "k3d",
            Self::Local => "local",
        }
    }
}

/// What `up` is told of the machine's hardware and network. A cluster remembers each choice, so `None` leaves it as it is.
pub(crate) struct Hardware {
    pub(crate) efficient: Option<CpuSet>,
    /// To how many sandboxes each GPU is offered.
    pub(crate) gpu_share: Option<u16>,
    /// Whether a local cluster may reach the internet.
    pub(crate) online: Option<bool>,
}

impl Hardware {
    pub(super) fn require_gpu_to_share(&self, has_gpu: bool) -> Result<()> {
        let why = "--gpu-share needs an NVIDIA GPU, and none is found; `k3d-gpu doctor` says why";
        ensure!(has_gpu || self.gpu_share.unwrap_or(1) <= 1, Finding::new(Reason::NoGpu, why));
        Ok(())
    }

    /// As they are typed, each after a space.
    pub(super) fn flags(&self) -> String {
        let efficient = self.efficient.iter().map(|cpus| format!(" --efficient-cpus {cpus}"));
        let share = self.gpu_share.map(|share| format!(" --gpu-share {share}"));
        let online = self.online.map(|online| if online { " --online" } else { " --offline" }.to_owned());
        efficient.chain(share).chain(online).collect()
    }
}

/// A cluster is of use without its GPUs, so a broken driver is only a warning. One that hangs is not.
pub(super) fn count_gpus(warnings: &mut Vec<String>) -> Result<usize> {
    match gpus::ask_driver() {
        Ok(gpus) => Ok(gpus.len()),
        Err(error) if Reason::of(&error) == Reason::Interrupted => Err(error),
        Err(error) if Reason::of(&error) == Reason::Timeout => {
            Err(adding(error, ", or set K3D_GPU_VENDORS=auto,-nvidia to go without GPUs"))
        }
        Err(error) => {
            warnings.push(format!("no GPU is offered: {error:#}"));
            Ok(0)
        }
    }
}

/// Stops a command before it has started anything.
pub(super) fn require(checks: Vec<Check>) -> Result<()> {
    if signal::has_arrived() {
        bail!(Finding::new(Reason::Interrupted, "interrupted; nothing was started"));
    }
    let mut problems = String::new();
    for check in checks.iter().filter(|check| check.state == State::Fail) {
        problems += &format!("\n{}: {}", check.name, check.detail);
        if let Some(fix) = &check.fix {
            problems += &format!("\n  fix: {fix}");
        }
    }
    if !problems.is_empty() {
        bail!("this machine is not ready, so nothing was started{problems}");
    }
    Ok(())
}

pub(super) fn stopped(name: &str, start_command: &str) -> Finding {
    Finding::new(Reason::ReadFailed, format!("cluster {name} is stopped; `{start_command}` starts it"))
}

pub(super) fn missing(name: &str) -> anyhow::Error {
    anyhow::anyhow!("there is no cluster named {name}; `k3d-gpu up` makes it, and --cluster names another")
}
