//! Offers the node's GPUs, and gives each pod its own. The scheduler only counts them; this decides which, just before
//! runc creates a container.

use std::{
    collections::BTreeSet,
    fs,
    fs::File,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, Node, Pod};
use nix::sys::stat::{major, minor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    api::abilities::{GPU, GPUS_WITHDRAWN, gpus_of},
    apply::{mark_node, offer_resource},
    daemons::node::{
        folder::{Folder, connect_inside},
        layout::INSIDE,
        record::Record,
    },
    k8s::{Connection, ContainerExt, Detail, Meta, PodExt, Typed, items, kinds, text},
    sys::{child::was_cut_short, gpus, state},
};

/// In `/run`, so that it lasts exactly as long as the containers do.
const ALLOCATIONS: &str = "/run/gpu-holders.json";
pub(super) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
pub(super) const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// Where CUDA images look for the driver.
pub(super) const DRIVER_LIBRARIES: &str = "/usr/local/nvidia/lib64";
const ASK_EVERY: Duration = Duration::from_secs(15);
/// It outlasts the agent, which an `up` that finds no GPU starts again. Without it, any count is another's device plugin's.
const WERE_OFFERED: &str = "/run/gpus-were-offered";

#[derive(Serialize, Deserialize)]
struct Allocation {
    /// The driver's number for it.
    gpu: usize,
    namespace: String,
    pod: String,
    uid: String,
}

/// Returns the container's spec with its GPUs.
pub(super) async fn add_to_container(mut spec: Value) -> Result<Value> {
    let annotation = |name: &str| text(&spec["annotations"][format!("io.kubernetes.cri.{name}")]);
    let cluster = connect_inside()?;
    let pod = kinds::POD.at(annotation("sandbox-namespace"), annotation("sandbox-name"));
    let pod = cluster.get_as::<Pod>(&pod).await?.context("the pod is gone")?;
    let record = Folder::at(INSIDE).record()?.unwrap_or_default();
    let wanted = requested(&pod);
    let indices = if wanted == 0 { Vec::new() } else { allocate(&cluster, &pod, wanted, &record).await? };
    if gpus::toolkit_runtime().is_some() {
        let list = Vec::from_iter(indices.iter().map(ToString::to_string)).join(",");
        change_variable(&mut spec["process"], VISIBLE_DEVICES, |_| if list.is_empty() { "void".into() } else { list });
    } else if wanted > 0 {
        add_devices(&mut spec, &devices_for(&indices, record.gpus_of_machine())?);
        // Some CUDA images have a list of their own that lacks it.
        change_variable(&mut spec["process"], LIBRARY_PATH, |own| {
            own.map_or(DRIVER_LIBRARIES.into(), |own| format!("{own}:{DRIVER_LIBRARIES}"))
        });
    }
    Ok(spec)
}

/// As the scheduler counts: init containers run one by one, before the others.
fn requested(pod: &Pod) -> usize {
    let of = |container: &Container| container.limit_of(GPU).and_then(|count| count.parse().ok()).unwrap_or(0);
    let together = pod.containers().iter().map(of).fold(0, usize::saturating_add);
    pod.init_containers().iter().map(of).fold(together, usize::max)
}

/// The pod's GPUs: those that it holds already, or else those that have the fewest pods.
async fn allocate(cluster: &Connection, pod: &Pod, wanted: usize, record: &Record) -> Result<Vec<usize>> {
    let lock = File::create(format!("{ALLOCATIONS}.lock"))?;
    lock.lock()?;
    let recorded: Vec<Allocation> = match fs::read(ALLOCATIONS) {
        Ok(bytes) => serde_json::from_slice(&bytes)?,
        Err(_) => Vec::new(),
    };
    let mut allocations = Vec::new();
    for allocation in recorded {
        if still_runs(cluster, &allocation).await? {
            allocations.push(allocation);
        }
    }
    let uid = pod.metadata.uid();
    let is_new = allocations.iter().all(|allocation| allocation.uid != uid);
    if is_new {
        let taken = Vec::from_iter(allocations.iter().map(|allocation| allocation.gpu));
        allocations.extend(choose(wanted, taken, record)?.into_iter().map(|gpu| Allocation {
            gpu,
            namespace: pod.metadata.namespace.clone().unwrap_or_default(),
            pod: pod.name().into(),
            uid: uid.into(),
        }));
        state::write_private(ALLOCATIONS.as_ref(), serde_json::to_vec(&allocations)?)?;
    }
    let held = BTreeSet::from_iter(
        allocations.iter().filter(|allocation| allocation.uid == uid).map(|allocation| allocation.gpu),
    );
    Ok(held.into_iter().collect())
}

/// A GPU for each share that is `wanted`. `taken` has a GPU once for each share of it that is held.
fn choose(wanted: usize, mut taken: Vec<usize>, record: &Record) -> Result<Vec<usize>> {
    let before = taken.len();
    for found in 0..wanted {
        let load = |gpu: &usize| taken.iter().filter(|other| *other == gpu).count();
        let usable = (0..record.gpus_of_machine()).filter(|gpu| !record.mig_gpus.contains(gpu));
        let gpu = usable.filter(|gpu| load(gpu) < record.pods_on_a_gpu()).min_by_key(load);
        let on_offer = record.gpus_on_offer();
        let gpu = gpu.with_context(|| format!("the pod asks for {wanted} GPUs, and {found} of {on_offer} are free"))?;
        taken.push(gpu);
    }
    Ok(taken.split_off(before))
}

async fn still_runs(cluster: &Connection, allocation: &Allocation) -> Result<bool> {
    let pod = cluster.get_as::<Pod>(&kinds::POD.at(&allocation.namespace, &allocation.pod)).await?;
    Ok(pod.is_some_and(|pod| pod.metadata.uid() == allocation.uid && !pod.has_ended()))
}

/// `change` gets the value that the image or the pod has given it.
pub(super) fn change_variable(process: &mut Value, name: &str, change: impl FnOnce(Option<&str>) -> String) {
    let start = format!("{name}=");
    let mut variables = items(&process["env"]).to_vec();
    let own = variables.iter().rev().find_map(|variable| text(variable).strip_prefix(&start));
    let value = change(own.filter(|own| !own.is_empty()));
    variables.retain(|variable| !text(variable).starts_with(&start));
    variables.push(format!("{start}{value}").into());
    process["env"] = variables.into();
}

/// The GPUs' own device files, and those that all share.
fn devices_for(indices: &[usize], count: usize) -> Result<Vec<PathBuf>> {
    let mut gpu_files = gpus::card_files();
    let mut devices = gpus::device_files();
    devices.retain(|file| !gpu_files.contains(file));
    // WSL2 has one device for all GPUs.
    if gpu_files.is_empty() {
        return Ok(devices);
    }
    // A container may show the files of GPUs that it is not allowed to open.
    if gpu_files.len() > count {
        gpu_files.retain(|file| File::open(file).is_ok());
    }
    for gpu in indices {
        let file = gpu_files.get(*gpu);
        devices.push(file.with_context(|| format!("GPU {gpu} has no file in /dev; run nvidia-smi as root"))?.clone());
    }
    Ok(devices)
}

fn add_devices(spec: &mut Value, files: &[PathBuf]) {
    let mut devices = items(&spec["linux"]["devices"]).to_vec();
    let mut rules = items(&spec["linux"]["resources"]["devices"]).to_vec();
    for file in files {
        let Some(device) = file.metadata().ok().filter(|it| it.file_type().is_char_device()) else { continue };
        let path = Path::new("/dev").join(file.file_name().unwrap_or_default());
        let major = major(device.rdev());
        let minor = minor(device.rdev());
        devices.push(json!({"path": path, "type": "c", "major": major, "minor": minor, "fileMode": 0o666}));
        rules.push(json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rw"}));
    }
    spec["linux"]["devices"] = devices.into();
    spec["linux"]["resources"]["devices"] = rules.into();
}

/// Keeps `fault` saying why the GPUs cannot be used. `up` has just seen them work.
pub(super) async fn watch_driver(record: &Record, fault: &watch::Sender<Option<String>>) {
    let expected = record.gpus_of_machine();
    if record.gpus == 0 {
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

/// With a GPU missing, the others may have other numbers than their pods were told.
fn fault_of_driver(expected: usize) -> Option<String> {
    match gpus::ask_driver() {
        Ok(found) if found.len() >= expected => None,
        Ok(found) => Some(format!("the driver shows {} of the node's {expected} GPUs", found.len())),
        Err(error) if was_cut_short(&error) => Some("nvidia-smi does not answer".into()),
        Err(error) => Some(format!("{:.500}", format!("{error:#}"))),
    }
}

/// Offers the GPUs while their driver works. kubelet zeroes a resource that no device plugin speaks for whenever it starts.
pub(super) async fn advertise(cluster: &Connection, record: &Record, node: &Node, fault: Option<&str>) -> Result<()> {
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

#[test]
fn shares_are_spread_over_the_gpus_and_never_pass_their_count() {
    let two_gpus = |gpu_share| Record { gpus: 2, gpu_share, ..Record::default() };
    assert_eq!(choose(1, vec![0], &two_gpus(None)).unwrap(), [1]);
    assert!(choose(2, vec![0], &two_gpus(None)).is_err());
    assert_eq!(choose(3, vec![0], &two_gpus(Some(2))).unwrap(), [1, 0, 1]);
    assert!(choose(1, vec![0, 1, 1, 0], &two_gpus(Some(2))).is_err());
}
