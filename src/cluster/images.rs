//! `image ls` and `image rm`, on a cluster that k3d-gpu made.

use std::{collections::BTreeMap, process::Command};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use serde::Serialize;

use super::{
    abilities,
    abilities::Abilities,
    driver::{missing, stopped},
    existing::{Existing, Found},
    k3d, local,
    target::Target,
};
use crate::{
    api,
    api::{Blueprint, Sandbox, SandboxTemplate},
    apply::{Outcome, Report},
    finding::{Finding, Reason},
    id::Id,
    image::builtin,
    k8s::{
        ContainerExt, Source, Typed, View,
        image_reference::{Image, in_full},
        kinds,
    },
    sys::{child::Limit, invocation, programs},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListedImage {
    pub(crate) name: String,
    pub(crate) digest: String,
    /// As containerd shows it, such as `1.5 MiB`.
    pub(crate) size: String,
    /// The cluster starts its own pods from it.
    pub(crate) built_in: bool,
    pub(crate) used_by: Vec<Id>,
}

/// One of containerd's names for an image. It has one for its id too, and one for its digest if it was pulled.
struct Reference {
    name: String,
    digest: String,
    size: String,
}

/// `arguments` are the command's, for a user who must call sudo.
fn running_cluster(name: &str, arguments: &str) -> Result<Existing> {
    let found = Found::look_up(name, Limit::Query)?;
    if let Some(start_command) = found.start_command(name) {
        bail!(stopped(name, &start_command));
    }
    let existing = found.managed(arguments)?.ok_or_else(|| missing(name))?;
    if let Existing::K3d(cluster) = &existing {
        cluster.require_ours()?;
    }
    Ok(existing)
}

/// Runs ctr on each node, and returns all that it printed.
fn ctr(existing: &Existing, arguments: &[&str]) -> Result<String> {
    let nodes: Vec<Command> = match existing {
        Existing::Local(folder) => vec![local::containerd::ctr(folder)?],
        Existing::K3d(cluster) => k3d::images::ctr_of_nodes(cluster)?,
    };
    nodes.into_iter().map(|mut ctr| programs::output(ctr.args(arguments))).collect()
}

fn references(existing: &Existing) -> Result<Vec<Reference>> {
    let row = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [name, _type, digest, size, unit, ..] if digest.contains(':') => {
            Some(Reference { name: name.into(), digest: digest.into(), size: format!("{size} {unit}") })
        }
        _ => None,
    };
    Ok(ctr(existing, &["images", "ls"])?.lines().filter_map(row).collect())
}

async fn describe(existing: &Existing, target: &Target, references: &[Reference]) -> Result<Vec<ListedImage>> {
    let cluster = target.connect_to(&existing.kubeconfig()?)?;
    let sources = [kinds::POD, api::TEMPLATE, api::SANDBOX].map(|kind| Source::all(&kind));
    let (pods, templates, sandboxes, abilities) = tokio::try_join!(
        cluster.list_whole(&sources[0]),
        cluster.list_if_defined(&sources[1]),
        cluster.list_if_defined(&sources[2]),
        Abilities::read(&cluster)
    )?;
    let uses = uses_in(&[pods, templates, sandboxes].into_iter().flatten().collect());
    let own = Vec::from_iter(abilities.builtin().into_iter().flat_map(|images| [images.controller, images.runtime]));
    let listed = |reference: &Reference| ListedImage {
        name: reference.name.clone(),
        digest: reference.digest.clone(),
        size: reference.size.clone(),
        built_in: own.contains(&reference.name) || is_pause(&reference.name),
        used_by: uses.iter().filter(|it| it.is_of(reference)).map(|it| it.user.clone()).collect(),
    };
    let is_tag = |name: &str| !name.starts_with("sha256:") && !name.contains('@');
    let tags = references.iter().filter(|reference| is_tag(&reference.name));
    Ok(BTreeMap::from_iter(tags.map(|reference| (&reference.name, listed(reference)))).into_values().collect())
}

/// Every pod runs one, and none names it.
fn is_pause(name: &str) -> bool {
    name == builtin::PAUSE || Image::parse(name).name == "mirrored-pause"
}

struct ImageUse {
    user: Id,
    images: Vec<String>,
}

impl ImageUse {
    fn of(user: Id, pod: Option<&PodSpec>) -> Self {
        let containers = pod.iter().flat_map(|pod| pod.containers.iter().chain(pod.init_containers.iter().flatten()));
        Self { user, images: containers.map(|container| in_full(container.image())).collect() }
    }

    fn is_of(&self, reference: &Reference) -> bool {
        self.images
            .iter()
            .any(|image| *image == reference.name || Image::parse(image).digest == Some(&reference.digest))
    }
}

/// A Sandbox counts only while it has no pod, as when it is suspended.
fn uses_in(view: &View) -> Vec<ImageUse> {
    let of_blueprint = |id, blueprint: &Blueprint| ImageUse::of(id, blueprint.pod_template.spec.read().ok().as_ref());
    let has_no_pod = |sandbox: &&Sandbox| view.get(&Id { kind: kinds::POD, ..sandbox.id() }).is_none();
    let templates = view.every::<SandboxTemplate>().map(|it| of_blueprint(it.id(), &it.spec.blueprint));
    let sandboxes = view.every().filter(has_no_pod).map(|it| of_blueprint(it.id(), &it.spec.blueprint));
    let pods = view.every::<Pod>().map(|pod| ImageUse::of(pod.id(), pod.spec.as_ref()));
    templates.chain(sandboxes).chain(pods).collect()
}

pub(crate) async fn list(target: &Target) -> Result<Vec<ListedImage>> {
    let existing = running_cluster(&target.cluster, "image ls")?;
    describe(&existing, target, &references(&existing)?).await
}

/// Removes all of the named images, or none if any is missing or in use.
pub(crate) async fn remove(target: &Target, names: &[String]) -> Result<Report> {
    let typed = Vec::from_iter(names.iter().map(|name| invocation::quoted(name))).join(" ");
    let existing = running_cluster(&target.cluster, &format!("image rm {typed}"))?;
    let references = references(&existing)?;
    let images = describe(&existing, target, &references).await?;
    let names = Vec::from_iter(names.iter().map(|name| in_full(name)));
    let mut problems = Vec::new();
    for name in &names {
        let Some(image) = images.iter().find(|image| image.name == *name) else {
            bail!("cluster {} has no image {name}; `k3d-gpu image ls` lists them", target.cluster);
        };
        if image.built_in {
            problems.push(Finding::new(Reason::InUse, format!("{name} is one of the cluster's own")));
        }
        problems.extend(image.used_by.iter().map(|user| Finding::about(user, Reason::InUse, format!("uses {name}"))));
    }
    if !problems.is_empty() {
        let summary = Some("an image that is in use stays; remove or change what uses it, and run this again".into());
        return Ok(Report { outcome: Outcome::Refused, summary, problems, ..Report::default() });
    }

    // Its other names would hold its layers, unless it has a tag that stays.
    let is_named = |image: &ListedImage| names.contains(&image.name);
    let loses_last_tag = |digest: &str| {
        let tags = Vec::from_iter(images.iter().filter(|image| image.digest == digest));
        !tags.is_empty() && tags.into_iter().all(is_named)
    };
    let going = references.iter().filter(|it| names.contains(&it.name) || loses_last_tag(&it.digest));
    ctr(&existing, &Vec::from_iter(["images", "rm", "--sync"].into_iter().chain(going.map(|it| it.name.as_str()))))?;
    abilities::record_import(&target.connect_to(&existing.kubeconfig()?)?, &names, None).await?;
    Ok(Report::saying(format!("removed {} from cluster {}", names.join(", "), target.cluster)))
}
