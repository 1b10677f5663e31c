//! The node's agent: keeps the cluster's classes and GPU count in place, gives each volume claim a folder, and looks
//! after the sandboxes' pods.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use http::Method;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use super::{
    EFFICIENT_CLASS, NVIDIA_CLASS, disk_guard, folder::Record, record_here, sandbox_pods::SandboxPods, services,
};
use crate::{
    apply::{Connection, Detail, Source, Write, perform},
    cluster::GPU,
    object::{Kind, Meta, Object, kinds},
    ownership::judge,
    progress::say,
};

const STORAGE_CLASS: Kind = Kind::new("storage.k8s.io", "v1", "StorageClass", "storageclasses");
const VOLUME: Kind = Kind::new("", "v1", "PersistentVolume", "persistentvolumes");
const CLASS: &str = "local-path";
const PROVISIONER: &str = "k3d-gpu.io/local-path";
const VOLUMES: &str = "/var/lib/volumes";

pub(super) fn classes(record: &Record) -> Vec<Object> {
    let mut storage = Object::new(STORAGE_CLASS.named(CLASS), json!({"provisioner": PROVISIONER}));
    storage.meta.set_annotation("storageclass.kubernetes.io/is-default-class", "true");
    let handlers = [record.efficient_cpus.as_ref().map(|_| EFFICIENT_CLASS), (record.gpus > 0).then_some(NVIDIA_CLASS)];
    let runtime = handlers
        .into_iter()
        .flatten()
        .map(|name| Object::new(kinds::RUNTIME_CLASS.named(name), json!({"handler": name})));
    runtime.chain([storage]).collect()
}

pub async fn run() -> Result<()> {
    let (record, cluster) = (record_here()?, services::connect()?);
    let pods = SandboxPods::default();
    tokio::join!(tend_on_changes(&cluster, &record), pods.watch(&cluster), disk_guard::run(&cluster, &pods));
    Ok(())
}

async fn tend_on_changes(cluster: &Connection, record: &Record) {
    let watch = |kind: Kind| {
        let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind.api_resource());
        watcher(api, watcher::Config::default()).default_backoff().boxed()
    };
    let mut changes = stream::select_all([kinds::NODE, kinds::VOLUME_CLAIM, VOLUME].map(watch)).ready_chunks(1000);
    loop {
        match tend(&cluster.within(Duration::from_secs(30)), record).await {
            Ok(()) => drop(tokio::time::timeout(Duration::from_secs(30), changes.next()).await),
            Err(error) => {
                say(format!("{error:#}"));
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn tend(cluster: &Connection, record: &Record) -> Result<()> {
    for class in classes(record) {
        if cluster.get(&class.id, Detail::Metadata).await?.is_none() {
            perform(cluster, &Write::create(class)).await?;
        }
    }
    // kubelet zeroes a resource that no device plugin speaks for whenever it starts.
    let (node, count) = (kinds::NODE.named(&record.node()), record.gpus.to_string());
    if record.gpus > 0
        && cluster.get(&node, Detail::Whole).await?.is_some_and(|it| it.at("/status/allocatable")[GPU] != count)
    {
        let status = json!({"status": {"capacity": {GPU: count}, "allocatable": {GPU: count}}});
        cluster.send(Method::PATCH, &(node.path() + "/status"), "application/merge-patch+json", Some(&status)).await?;
    }
    let volumes = cluster.list_whole(&Source::all(&VOLUME)).await?;
    for claim in cluster.list_whole(&Source::all(&kinds::VOLUME_CLAIM)).await? {
        let volume = volume_for(&claim);
        let unbound = claim.text("/spec/storageClassName") == CLASS && claim.text("/spec/volumeName").is_empty();
        if unbound && !claim.meta.terminating() && volumes.iter().all(|it| it.id != volume.id) {
            fs::create_dir_all(volume.text("/spec/hostPath/path"))?;
            fs::set_permissions(volume.text("/spec/hostPath/path"), fs::Permissions::from_mode(0o777))?;
            perform(cluster, &Write::create(volume)).await?;
        }
    }
    let released = |it: &&Object| {
        it.text("/status/phase") == "Released" && it.text("/spec/persistentVolumeReclaimPolicy") == "Delete"
    };
    for volume in volumes.iter().filter(released).filter(|volume| !volume.meta.terminating()) {
        if let Some(title) = judge(volume).title() {
            let folder = Path::new(VOLUMES).join(&volume.id.name);
            if folder.exists() {
                fs::remove_dir_all(folder)?;
            }
            perform(cluster, &Write::Delete(title.clone())).await?;
        }
    }
    Ok(())
}

fn volume_for(claim: &Object) -> Object {
    let name = format!("pvc-{}", claim.meta.uid());
    let spec = json!({
        "storageClassName": CLASS,
        "capacity": {"storage": claim.at("/spec/resources/requests/storage")},
        "accessModes": claim.at("/spec/accessModes"),
        "persistentVolumeReclaimPolicy": "Delete",
        "hostPath": {"path": Path::new(VOLUMES).join(&name)},
        "claimRef": {"namespace": claim.id.namespace, "name": claim.id.name, "uid": claim.meta.uid()},
    });
    let mut volume = Object::new(VOLUME.named(&name), json!({"spec": spec}));
    volume.meta.set_annotation("pv.kubernetes.io/provisioned-by", PROVISIONER);
    volume
}
