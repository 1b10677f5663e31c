//! What `up` is told of the machine's hardware and network. A cluster remembers each choice, so `None` leaves it as it is.

use anyhow::{Result, ensure};

use crate::{
    finding::{Finding, Reason},
    host::cpuset::CpuSet,
};

pub(crate) struct Hardware {
    pub(crate) efficient: Option<CpuSet>,
    /// To how many sandboxes each GPU is offered.
    pub(crate) gpu_share: Option<u16>,
    /// Whether a local cluster has a way out.
    pub(crate) online: Option<bool>,
}

impl Hardware {
    pub(super) fn shares_gpus(&self) -> bool {
        self.gpu_share.is_some_and(|share| share > 1)
    }

    pub(super) fn require_gpu_to_share(&self, has_gpu: bool) -> Result<()> {
        let why = "--gpu-share needs an NVIDIA GPU, and none is found; `k3d-gpu doctor` says why";
        ensure!(has_gpu || !self.shares_gpus(), Finding::new(Reason::NoGpu, why));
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
