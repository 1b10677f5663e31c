//! The node's agent: keeps the cluster's classes and GPU count in place, gives each volume claim a folder, and looks
//! after the sandboxes' pods.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use super::{
    connection::connect_inside, disk_guard, folder::record_here, handlers, record::Record, sandbox_pods::SandboxPods,
    volumes,
};
use crate::{
    api::abilities::{GPU, gpus_of},
    apply::{own_node::offer_resource, send::perform, write::Write},
    id::Kind,
    k8s::{connection::Connection, kinds, object::Object, source::Detail},
    process::progress::say,
};

pub(crate) fn classes(record: &Record) -> Vec<Object> {
    let class = |name: &str| Object::new(kinds::RUNTIME_CLASS.named(name), json!({"handler": name}));
    handlers::wanted_by(record).map(|handler| class(handler.class)).chain([volumes::storage_class()]).collect()
}

pub(crate) async fn run() -> Result<()> {
    let record = record_here()?;
    let cluster = connect_inside()?;
    let pods = SandboxPods::default();
    tokio::join!(tend_on_changes(&cluster, &record), pods.watch(&cluster), disk_guard::run(&cluster, &pods));
    Ok(())
}

async fn tend_on_changes(cluster: &Connection, record: &Record) {
    let watch = |kind: Kind| {
        let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind.api_resource());
        watcher(api, watcher::Config::default()).default_backoff().boxed()
    };
    let mut changes =
        stream::select_all([kinds::NODE, kinds::VOLUME_CLAIM, kinds::VOLUME].map(watch)).ready_chunks(1000);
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
    let id = kinds::NODE.named(&record.node());
    let on_offer = record.gpus_on_offer();
    if on_offer > 0 && cluster.get_as::<Node>(&id).await?.is_some_and(|node| gpus_of(&node) as usize != on_offer) {
        offer_resource(cluster, &id, GPU, on_offer).await?;
    }
    volumes::tend(cluster).await
}
