//! `up` from before it could share GPUs.

use anyhow::Result;

use crate::{
    apply::report::Report,
    cluster::{driver::Driver, hardware::Hardware, k3d, lifecycle, local, target::Target},
    host::cpuset::CpuSet,
    k8s::connection::Connection,
    process::signal::Stop,
};

fn with(efficient: Option<CpuSet>) -> Hardware {
    Hardware { efficient, gpu_share: None, online: None }
}

pub async fn up(target: &Target, asked: Option<Driver>, efficient: Option<CpuSet>, stop: &mut Stop) -> Result<Report> {
    lifecycle::up(target, asked, with(efficient), stop).await
}

pub async fn up_local(target: &Target, efficient: Option<CpuSet>, stop: &mut Stop) -> Result<Report> {
    local::start::up(target, with(efficient), stop).await
}

pub async fn up_k3d(target: &Target, efficient: Option<CpuSet>, stop: &mut Stop) -> Result<Report> {
    k3d::start::up(target, with(efficient), stop).await
}

/// `asked` overrides what the nodes record, which overrides `detected`.
pub async fn install(
    cluster: &Connection,
    nvidia: bool,
    asked: Option<CpuSet>,
    detected: Option<CpuSet>,
    stop: &mut Stop,
) -> Result<Report> {
    k3d::add_ons::install(cluster, nvidia, with(asked), detected, stop).await
}
