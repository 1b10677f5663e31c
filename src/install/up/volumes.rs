//! Whether a cluster has the volumes that pools name.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, bail};

use super::loader::Loader;
use crate::{
    api,
    api::PROFILE_NAMESPACE,
    cluster::abilities::Abilities,
    finding::{Finding, Reason},
    k8s::{Connection, Detail, Object, kinds},
    pool::{
        description::Description,
        volumes::{Volume, VolumeSource},
        wanted::WantedPool,
    },
    sys::variables,
};

fn problem(pool: &WantedPool, why: String) -> Finding {
    Finding::about(&api::POOL.at(PROFILE_NAMESPACE, &pool.name), Reason::Unhealthy, format!("volumes: {why}"))
}

pub(super) async fn problems(
    cluster: &Connection,
    pools: &[WantedPool],
    abilities: &Abilities,
) -> Result<Vec<Finding>> {
    let mut problems = Vec::new();
    for pool in pools {
        for volume in &pool.volumes {
            let why = match &volume.source {
                VolumeSource::Folder(folder) => why_not_folder(volume, folder, abilities),
                VolumeSource::Claim(name) => {
                    let claim = cluster.get(&kinds::VOLUME_CLAIM.at(PROFILE_NAMESPACE, name), Detail::Metadata).await?;
                    claim.is_none_or(|claim: Object| claim.meta.deletion_timestamp.is_some()).then(|| {
                        format!("namespace {PROFILE_NAMESPACE} has no PersistentVolumeClaim {name}; create it, or write ./{name} for a folder")
                    })
                }
            };
            problems.extend(why.map(|why| problem(pool, why)));
        }
    }
    Ok(problems)
}

fn why_not_folder(volume: &Volume, folder: &Path, abilities: &Abilities) -> Option<String> {
    let shown = folder.display();
    if !folder.is_dir() {
        return Some(format!("{shown} is no folder; create it, or correct its path"));
    } else if abilities.is_local() {
        return None;
    } else if !abilities.is_k3d() {
        return Some(format!("the cluster cannot see {shown}; name a PersistentVolumeClaim, or use --upload"));
    } else if volume.is_writable {
        return Some(format!(
            "on k3d, a sandbox could leave a setuid file in {shown}; name a PersistentVolumeClaim, or use --download"
        ));
    }
    let advice = format!("create the cluster again with {}={shown}:{shown}", variables::VOLUMES);
    abilities.folder_on_node(folder).is_none().then(|| format!("the node does not have {shown}; {advice}"))
}

/// The folders that their pools' sandboxes do not have yet.
pub(super) async fn new_folders<'a>(
    cluster: &Connection,
    pools: &'a [WantedPool],
) -> Result<Vec<(&'a WantedPool, &'a Path)>> {
    let mut folders = Vec::new();
    for pool in pools.iter().filter(|pool| !pool.volumes.is_empty()) {
        let template = cluster.get(&api::TEMPLATE.at(PROFILE_NAMESPACE, &pool.name), Detail::Whole).await?;
        let mounted = template.map(|template| Description::of(&template).volumes).unwrap_or_default();
        let new = pool.volumes.iter().filter(|volume| !mounted.contains(&volume.to_string()));
        folders.extend(new.filter_map(|volume| Some((pool, volume.folder()?))));
    }
    Ok(folders)
}

/// A local node has folders of its own at some paths, and lacks what was mounted after its start. It would mount whatever
/// it finds there.
pub(super) async fn require_visible(loader: &Loader, folders: &[(&WantedPool, &Path)]) -> Result<()> {
    if folders.is_empty() {
        return Ok(());
    }
    let paths = Vec::from_iter(folders.iter().filter_map(|(_, folder)| folder.to_str()));
    let on_node = loader.identities(&paths).await.context("cannot look for the volumes on the node")?;
    for ((pool, folder), on_node) in folders.iter().zip(on_node.lines()) {
        let here = folder.metadata()?;
        if on_node != format!("{}:{}", here.dev(), here.ino()) {
            bail!(problem(
                pool,
                format!(
                    "the node cannot see {}. Move it out of /run, /var/lib and /var/log; or if it was mounted since the cluster \
                 started, run `k3d-gpu stop` and `k3d-gpu up`",
                    folder.display()
                )
            ));
        }
    }
    Ok(())
}
