//! Gives each volume claim a folder, and removes the folder when the claim has gone.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use super::classes::{LOCAL_PATH, PROVISIONER};
use crate::{
    apply::{Write, perform},
    k8s::{Connection, Meta, Object, Source, kinds},
    ownership::judge,
};

const VOLUMES: &str = "/var/lib/volumes";

pub(super) async fn tend(cluster: &Connection) -> Result<()> {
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
