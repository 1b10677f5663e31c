//! Gives each pod its GPUs. The scheduler only counts them; this decides which, just before runc creates a
//! container.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    fs::File,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, Pod};
use nix::sys::stat::{major, minor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{connection::connect_inside, folder::Folder, layout::INSIDE, record::Record};
use crate::{
    api::abilities::GPU,
    k8s::{Connection, ContainerFacts, Meta, PodFacts, Typed, items, kinds, text},
    sys::{gpus, state},
};

/// In `/run`, so that it lasts exactly as long as the containers do.
const HOLDERS: &str = "/run/gpu-holders.json";
const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES=";

#[derive(Serialize, Deserialize)]
struct CardHolder {
    /// Counted from 0 among the GPUs that the node offers.
    card: usize,
    namespace: String,
    pod: String,
    uid: String,
}

/// `arguments` are those of `runc create`.
pub(crate) async fn add_to_container(arguments: &[OsString]) -> Result<()> {
    let value_of = |flag: &str| arguments.iter().skip_while(|word| *word != flag).nth(1).map(PathBuf::from);
    let outcome = edit_spec(&value_of("--bundle").context("runc was given no bundle")?.join("config.json")).await;
    // containerd reads the cause of a failure from runc's log.
    if let (Err(error), Some(log)) = (&outcome, value_of("--log")) {
        fs::write(log, json!({"level": "error", "msg": format!("{error:#}")}).to_string() + "\n")?;
    }
    outcome
}

/// As plain JSON, so that no field that a newer containerd writes is lost.
async fn edit_spec(file: &Path) -> Result<()> {
    let mut spec: Value = serde_json::from_slice(&fs::read(file)?)?;
    let annotation = |name: &str| text(&spec["annotations"][format!("io.kubernetes.cri.{name}")]);
    if annotation("container-type") != "container" {
        return Ok(());
    }
    let cluster = connect_inside()?;
    let pod = kinds::POD.at(annotation("sandbox-namespace"), annotation("sandbox-name"));
    let pod = cluster.get_as::<Pod>(&pod).await?.context("the pod is gone")?;
    let record = Folder::at(INSIDE).record()?.unwrap_or_default();
    let cards = match requested(&pod) {
        // As under NVIDIA's own runtime, a pod that chooses this one and asks for no GPU can watch them all.
        0 => None,
        wanted => Some(hold(&cluster, &pod, wanted, &record).await?),
    };
    match (gpus::toolkit_runtime(), cards) {
        (Some(_), Some(cards)) => name_to_toolkit(&mut spec, &cards),
        (Some(_), None) => {}
        (None, Some(cards)) => add_devices(&mut spec, &devices_for(&cards, record.gpus)?),
        (None, None) => add_devices(&mut spec, &gpus::device_files()),
    }
    Ok(fs::write(file, spec.to_string())?)
}

/// As the scheduler counts: init containers run one by one, before the others.
fn requested(pod: &Pod) -> usize {
    let of = |container: &Container| container.limit_of(GPU).and_then(|count| count.parse().ok()).unwrap_or(0);
    let together = pod.containers().iter().map(of).fold(0, usize::saturating_add);
    pod.init_containers().iter().map(of).fold(together, usize::max)
}

/// The pod's cards: those that it holds already, or else those that have the fewest pods.
async fn hold(cluster: &Connection, pod: &Pod, wanted: usize, record: &Record) -> Result<Vec<usize>> {
    let lock = File::create(format!("{HOLDERS}.lock"))?;
    lock.lock()?;
    let recorded: Vec<CardHolder> = match fs::read(HOLDERS) {
        Ok(bytes) => serde_json::from_slice(&bytes)?,
        Err(_) => Vec::new(),
    };
    let mut holders = Vec::new();
    for holder in recorded {
        if still_runs(cluster, &holder).await? {
            holders.push(holder);
        }
    }
    let uid = pod.metadata.uid();
    let is_new = holders.iter().all(|holder| holder.uid != uid);
    if is_new {
        let taken = Vec::from_iter(holders.iter().map(|holder| holder.card));
        holders.extend(choose(wanted, taken, record)?.into_iter().map(|card| CardHolder {
            card,
            namespace: pod.metadata.namespace.clone().unwrap_or_default(),
            pod: pod.name().into(),
            uid: uid.into(),
        }));
        state::write_private(HOLDERS.as_ref(), serde_json::to_vec(&holders)?)?;
    }
    let held = BTreeSet::from_iter(holders.iter().filter(|holder| holder.uid == uid).map(|holder| holder.card));
    Ok(held.into_iter().collect())
}

/// A card for each share that is `wanted`. `taken` has a card once for each share of it that is held.
fn choose(wanted: usize, mut taken: Vec<usize>, record: &Record) -> Result<Vec<usize>> {
    let before = taken.len();
    for found in 0..wanted {
        let load = |card: &usize| taken.iter().filter(|other| *other == card).count();
        let card = (0..record.gpus).filter(|card| load(card) < record.pods_on_a_gpu()).min_by_key(load);
        let on_offer = record.gpus_on_offer();
        let card =
            card.with_context(|| format!("the pod asks for {wanted} GPUs, and {found} of {on_offer} are free"))?;
        taken.push(card);
    }
    Ok(taken.split_off(before))
}

async fn still_runs(cluster: &Connection, holder: &CardHolder) -> Result<bool> {
    let pod = cluster.get_as::<Pod>(&kinds::POD.at(&holder.namespace, &holder.pod)).await?;
    Ok(pod.is_some_and(|pod| pod.metadata.uid() == holder.uid && !pod.has_ended()))
}

/// Replaces what the image or the pod may have said.
fn name_to_toolkit(spec: &mut Value, cards: &[usize]) {
    let list = Vec::from_iter(cards.iter().map(ToString::to_string)).join(",");
    let mut variables = items(&spec["process"]["env"]).to_vec();
    variables.retain(|variable| !text(variable).starts_with(VISIBLE_DEVICES));
    variables.push(format!("{VISIBLE_DEVICES}{list}").into());
    spec["process"]["env"] = variables.into();
}

/// The cards' own device files, and those that all share.
fn devices_for(cards: &[usize], on_offer: usize) -> Result<Vec<PathBuf>> {
    let mut card_files = gpus::card_files();
    let mut devices = gpus::device_files();
    devices.retain(|file| !card_files.contains(file));
    // WSL2 has one device for all GPUs.
    if card_files.is_empty() {
        return Ok(devices);
    }
    // A container may show the files of cards that it is not allowed to open.
    if card_files.len() > on_offer {
        card_files.retain(|file| File::open(file).is_ok());
    }
    for card in cards {
        let file = card_files.get(*card);
        devices.push(file.with_context(|| format!("GPU {card} has no file in /dev; run nvidia-smi as root"))?.clone());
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

#[test]
fn shares_are_spread_over_the_cards_and_never_pass_their_count() {
    let two_cards = |gpu_share| Record { gpus: 2, gpu_share, ..Record::default() };
    assert_eq!(choose(1, vec![0], &two_cards(None)).unwrap(), [1]);
    assert!(choose(2, vec![0], &two_cards(None)).is_err());
    assert_eq!(choose(3, vec![0], &two_cards(Some(2))).unwrap(), [1, 0, 1]);
    assert!(choose(1, vec![0, 1, 1, 0], &two_cards(Some(2))).is_err());
}
