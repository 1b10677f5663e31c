//! A pool's `setup` as data: the temporary pool that runs it, and the name of the image that it makes.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use serde_json::json;

use super::{
    volumes::Volume,
    wanted::{Cores, RunAs, WantedNetwork, WantedPool, Workdir},
};
use crate::{
    cluster::abilities::Abilities,
    image::{builtin::Builtin, packages},
    k8s::{Quantity, names::random_suffix},
    sys::{digest::sha256, state::entries_of},
};

const REPOSITORY: &str = "localhost/k3d-gpu/setup";
/// A pool's own limits are for what runs in it later.
const LEAST_MEMORY: f64 = (2_u64 << 30) as f64;
const LEAST_DISK: f64 = (10_u64 << 30) as f64;

/// The folders that its lines name or work in. It gets no other volume, so that no other decides what it makes.
fn inputs(pool: &WantedPool) -> Vec<Volume> {
    let workdir = if let Some(Workdir::Path(path)) = &pool.workdir { path } else { "/app" };
    let is_named = |path: &str| {
        let relative = Path::new(path).strip_prefix(workdir).ok().and_then(Path::to_str).unwrap_or(path);
        Path::new(workdir).starts_with(path) || pool.setup.iter().any(|line| line.contains(relative))
    };
    let named = pool.volumes.iter().filter(|it| it.folder().is_some() && !pool.setup.is_empty() && is_named(&it.path));
    named.map(|volume| Volume { is_writable: false, ..volume.clone() }).collect()
}

/// It changes with the name, the mode, the size or the time of anything below `path`.
fn fingerprint(path: &Path) -> String {
    let Ok(metadata) = path.symlink_metadata() else { return String::new() };
    let (name, mode) = (path.file_name(), metadata.mode());
    if !metadata.is_dir() {
        return format!("{name:?} {mode} {} {:?}\n", metadata.len(), metadata.modified().ok());
    }
    format!("{name:?} {mode} {}\n", sha256(String::from_iter(entries_of(path).iter().map(|entry| fingerprint(entry)))))
}

/// All that decides what the setup leaves, but for the image that it starts from.
pub(crate) fn digest(pool: &WantedPool) -> Result<String> {
    let folders = inputs(pool).into_iter().map(|volume| (volume.folder().map(fingerprint), volume.path));
    let packages = if pool.packages.is_empty() { "" } else { packages::digest(&pool.packages)? };
    let WantedNetwork { allow, host_ports, .. } = &pool.network;
    let workdir = format!("{:?}", pool.workdir);
    Ok(sha256(json!([pool.setup, packages, pool.env, workdir, allow, host_ports, Vec::from_iter(folders)]).to_string()))
}

/// Known without running anything, so that an unchanged setup costs little.
pub(crate) fn image_name(pool: &WantedPool, digest: &str, abilities: &Abilities) -> Result<String> {
    let Some(base) = &pool.base_image else {
        return Ok(format!("{}-{digest:.24}", Builtin::of_this_binary()?.runtime));
    };
    let import = abilities.import_of(base).unwrap_or_default();
    Ok(format!("{REPOSITORY}:{:.32}", sha256(format!("{base} {import} {digest}"))))
}

/// For `image build`. A pool that names it must not take it for the built-in image, whose work folders are empty.
pub(crate) fn exported_name(pool: &WantedPool, abilities: &Abilities) -> Result<String> {
    Ok(format!("{REPOSITORY}:{:.32}", sha256(image_name(pool, &digest(pool)?, abilities)?)))
}

/// It has no warm sandbox, no GPU and no model, and `image` is the one to start from.
pub(crate) fn temporary_pool(pool: &WantedPool, image: String) -> WantedPool {
    let at_least = |stated: &Option<Quantity>, value: f64| {
        stated.clone().filter(|it| it.value > value).or_else(|| format!("{value:.0}").parse().ok())
    };
    let WantedNetwork { allow, host_ports, .. } = pool.network.clone();
    WantedPool {
        name: format!("{:.38}-setup-{}", pool.name, random_suffix(5)),
        origin: pool.origin.clone(),
        image: Some(image),
        sets_up: Some(pool.name.clone()),
        run_as: Some(RunAs::Id(0)),
        workdir: pool.workdir.clone(),
        volumes: inputs(pool),
        replicas: Some(0),
        cpu: pool.cpu.clone(),
        cpu_request: "10m".parse().ok(),
        memory: at_least(&pool.memory, LEAST_MEMORY),
        disk: at_least(&pool.disk, LEAST_DISK),
        cores: Cores::Any,
        env: pool.env.clone(),
        runtime_class: pool.runtime_class.clone(),
        node_selector: pool.node_selector.clone(),
        tolerations: pool.tolerations.clone(),
        network: WantedNetwork { allow, host_ports, ..WantedNetwork::default() },
        ..WantedPool::default()
    }
}
