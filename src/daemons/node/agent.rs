//! The node's agent: keeps the cluster's classes and the node's resources in place, gives each volume claim a folder, and
//! looks after the pods.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use tokio::sync::watch;

use super::{
    classes, connection::connect_inside, disk_guard, folder::record_here, gpu_offer, layout::INSIDE, pods,
    record::Record, volumes,
};
use crate::{
    api::abilities::DISK,
    apply::{Write, offer_resource, perform},
    id::Kind,
    k8s::{Connection, Detail, NodeFacts, kinds},
    sys::progress::say,
};

pub(crate) async fn run() -> Result<()> {
    let record = record_here()?;
    let cluster = connect_inside()?;
    let (limited_pods, limited_pods_reader) = watch::channel(Default::default());
    let (gpu_fault, gpu_fault_reader) = watch::channel(None);
    tokio::join!(
        tend_on_changes(&cluster, &record, gpu_fault_reader),
        gpu_offer::watch_driver(&record, &gpu_fault),
        pods::follow(&cluster, &limited_pods),
        disk_guard::run(&cluster, limited_pods_reader)
    );
    Ok(())
}

async fn tend_on_changes(cluster: &Connection, record: &Record, mut gpu_fault: watch::Receiver<Option<String>>) {
    let watch = |kind: Kind| {
        let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind.api_resource());
        watcher(api, watcher::Config::default()).default_backoff().boxed()
    };
    let mut changes =
        stream::select_all([kinds::NODE, kinds::VOLUME_CLAIM, kinds::VOLUME].map(watch)).ready_chunks(1000);
    loop {
        let fault = gpu_fault.borrow_and_update().clone();
        match tend(&cluster.within(Duration::from_secs(30)), record, fault.as_deref()).await {
            Ok(()) => tokio::select! {
                _ = tokio::time::timeout(Duration::from_secs(30), changes.next()) => {}
                _ = gpu_fault.changed() => {}
            },
            Err(error) => {
                say(format!("{error:#}"));
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn tend(cluster: &Connection, record: &Record, gpu_fault: Option<&str>) -> Result<()> {
    for class in classes::objects(record) {
        if cluster.get(&class.id, Detail::Metadata).await?.is_none() {
            perform(cluster, &Write::create(class)).await?;
        }
    }
    let id = kinds::NODE.named(&record.node());
    if let Some(node) = cluster.get_as::<Node>(&id).await? {
        gpu_offer::tend(cluster, record, &node, gpu_fault).await?;
        // kubelet offers none, as it keeps no disk limits here.
        if node.allocatable(DISK).is_none() {
            let disk = nix::sys::statvfs::statvfs(INSIDE)?;
            offer_resource(cluster, &id, DISK, disk.blocks() as usize * disk.fragment_size() as usize).await?;
        }
    }
    volumes::tend(cluster).await
}
