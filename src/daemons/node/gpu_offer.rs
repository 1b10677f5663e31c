//! Offers the node's GPUs while their driver works.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::sync::watch;

use super::record::Record;
use crate::{
    api::abilities::{GPU, GPUS_WITHDRAWN, gpus_of},
    apply::{mark_node, offer_resource},
    k8s::{Connection, Detail, Meta, Typed},
    sys::{child::was_cut_short, gpus},
};

const ASK_EVERY: Duration = Duration::from_secs(15);
/// It outlasts the agent, which an `up` that finds no GPU starts again. Without it, any count is another's device plugin's.
const WERE_OFFERED: &str = "/run/gpus-were-offered";

/// Keeps `fault` saying why the GPUs cannot be used. `up` has just seen them work.
pub(super) async fn watch_driver(record: &Record, fault: &watch::Sender<Option<String>>) {
    let expected = record.gpus;
    if expected == 0 {
        return;
    }
    loop {
        tokio::time::sleep(ASK_EVERY).await;
        let Ok(found) = tokio::task::spawn_blocking(move || fault_of_driver(expected)).await else { continue };
        if *fault.borrow() != found {
            fault.send_replace(found);
        }
    }
}

/// With a card missing, the others may have other numbers than their pods were told.
fn fault_of_driver(expected: usize) -> Option<String> {
    match gpus::ask_driver() {
        Ok(found) if found.len() >= expected => None,
        Ok(found) => Some(format!("the driver shows {} of the node's {expected} GPUs", found.len())),
        Err(error) if was_cut_short(&error) => Some("nvidia-smi does not answer".into()),
        Err(error) => Some(format!("{:.500}", format!("{error:#}"))),
    }
}

/// kubelet zeroes a resource that no device plugin speaks for whenever it starts.
pub(super) async fn tend(cluster: &Connection, record: &Record, node: &Node, fault: Option<&str>) -> Result<()> {
    if record.gpus > 0 && !Path::new(WERE_OFFERED).exists() {
        fs::write(WERE_OFFERED, "")?;
    }
    if node.metadata.annotation(GPUS_WITHDRAWN) != fault
        && let Some(marked) = cluster.get(&node.id(), Detail::Metadata).await?
    {
        mark_node(cluster, &marked, &json!({"annotations": {GPUS_WITHDRAWN: fault}})).await?;
    }
    let on_offer = if fault.is_some() { 0 } else { record.gpus_on_offer() };
    if Path::new(WERE_OFFERED).exists() && gpus_of(node) as usize != on_offer {
        offer_resource(cluster, &node.id(), GPU, on_offer).await?;
    }
    Ok(())
}
