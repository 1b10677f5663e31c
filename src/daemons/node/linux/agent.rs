//! The node's agent: keeps the cluster's classes and the node's resources in place, gives each volume claim a folder,
//! and looks after the pods.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::sync::watch;

use super::{disk::guard, gpus, pods, snapshots};
use crate::{
    api::abilities::DISK,
    apply::{Write, offer_resource, perform},
    daemons::node::{
        classes,
        classes::{LOCAL_PATH, PROVISIONER},
        folder::{connect_inside, record_here},
        layout::INSIDE,
        record::Record,
    },
    id::Kind,
    k8s::{Connection, Detail, Meta, NodeExt, Object, Source, kinds},
    ownership::judge,
    sys::progress::say,
};

const VOLUMES: &str = "/var/lib/volumes";

pub(crate) async fn run() -> Result<()> {
    let record = record_here()?;
    let cluster = connect_inside()?;
    let (limited_pods, limited_pods_reader) = watch::channel(Default::default());
    let (gpu_fault, gpu_fault_reader) = watch::channel(None);
    tokio::join!(
        reconcile_on_changes(&cluster, &record, gpu_fault_reader),
        gpus::watch_driver(&record, &gpu_fault),
        pods::watch_pods(&cluster, &limited_pods),
        snapshots::sweep(),
        guard::run(&cluster, limited_pods_reader)
    );
    Ok(())
}

async fn reconcile_on_changes(cluster: &Connection, record: &Record, mut gpu_fault: watch::Receiver<Option<String>>) {
    let watch = |kind: Kind| {
        let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind.api_resource());
        watcher(api, watcher::Config::default()).default_backoff().boxed()
    };
    let mut changes =
        stream::select_all([kinds::NODE, kinds::VOLUME_CLAIM, kinds::VOLUME].map(watch)).ready_chunks(1000);
    loop {
        let fault = gpu_fault.borrow_and_update().clone();
        match reconcile(&cluster.within(Duration::from_secs(30)), record, fault.as_deref()).await {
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

async fn reconcile(cluster: &Connection, record: &Record, gpu_fault: Option<&str>) -> Result<()> {
    for class in classes::objects(record) {
        if cluster.get(&class.id, Detail::Metadata).await?.is_none() {
            perform(cluster, &Write::create(class)).await?;
        }
    }
    let id = kinds::NODE.named(&record.node());
    if let Some(node) = cluster.get_as::<Node>(&id).await? {
        gpus::advertise(cluster, record, &node, gpu_fault).await?;
        // kubelet offers none, as it keeps no disk limits here.
        if node.allocatable(DISK).is_none() {
            let disk = nix::sys::statvfs::statvfs(INSIDE)?;
            offer_resource(cluster, &id, DISK, disk.blocks() as usize * disk.fragment_size() as usize).await?;
        }
    }
    reconcile_volumes(cluster).await
}

/// Gives each volume claim a folder, and removes the folder when the claim has gone.
async fn reconcile_volumes(cluster: &Connection) -> Result<()> {
    let volumes = cluster.list_whole(&Source::all(&kinds::VOLUME)).await?;
    for claim in cluster.list_as::<PersistentVolumeClaim>(&Source::all(&kinds::VOLUME_CLAIM)).await? {
        let Some(volume) = volume_for(&claim) else { continue };
        if volumes.iter().all(|other| other.id != volume.id) {
            let folder = Path::new(VOLUMES).join(&volume.id.name);
            fs::create_dir_all(&folder)?;
            fs::set_permissions(folder, fs::Permissions::from_mode(0o777))?;
            perform(cluster, &Write::create(volume)).await?;
        }
    }
    for volume in &volumes {
        if let Some(title) = judge(volume).title()
            && is_to_be_deleted(&volume.read()?)
        {
            let folder = Path::new(VOLUMES).join(&volume.id.name);
            if folder.exists() {
                fs::remove_dir_all(folder)?;
            }
            perform(cluster, &Write::Delete(title.clone())).await?;
        }
    }
    Ok(())
}

fn is_to_be_deleted(volume: &PersistentVolume) -> bool {
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    phase == Some("Released") && policy == Some("Delete") && !volume.metadata.terminating()
}

/// `None` unless the claim waits for a volume of our class.
fn volume_for(claim: &PersistentVolumeClaim) -> Option<Object> {
    let asked = claim.spec.as_ref()?;
    let is_bound = asked.volume_name.as_ref().is_some_and(|name| !name.is_empty());
    if asked.storage_class_name.as_deref() != Some(LOCAL_PATH) || is_bound || claim.metadata.terminating() {
        return None;
    }
    let name = format!("pvc-{}", claim.metadata.uid());
    let spec = json!({
        "storageClassName": LOCAL_PATH,
        "capacity": {"storage": asked.resources.as_ref()?.requests.as_ref()?.get("storage")},
        "accessModes": asked.access_modes,
        "persistentVolumeReclaimPolicy": "Delete",
        "hostPath": {"path": Path::new(VOLUMES).join(&name)},
        "claimRef": {"namespace": claim.metadata.namespace, "name": claim.metadata.name, "uid": claim.metadata.uid},
    });
    let mut volume = Object::new(kinds::VOLUME.named(&name), json!({"spec": spec}));
    volume.meta.set_annotation("pv.kubernetes.io/provisioned-by", PROVISIONER);
    Some(volume)
}
