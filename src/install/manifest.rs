//! The manifest: the controller, its rights and the CRDs.

use std::{cell::OnceCell, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{
    api,
    api::{SYSTEM_NAMESPACE, share},
    id::Id,
    k8s::{Object, Workload, kinds, yaml},
    ownership::image_of,
};

const GENERATED: &str = "# The CRDs below are generated";

#[derive(Clone)]
pub(crate) struct Manifest {
    /// All but the CRDs.
    pub(crate) objects: Vec<Object>,
    /// Read only by a command that needs them.
    crds: OnceCell<Vec<Object>>,
    /// The images that make an unlabelled controller ours.
    pub(crate) pins: Vec<String>,
    pub(crate) built_in: bool,
}

fn written_part() -> &'static str {
    let text = share::MANIFEST.text;
    let marker_line_end = text.find(GENERATED).and_then(|start| Some(start + text[start..].find('\n')? + 1));
    &text[..marker_line_end.unwrap_or(text.len())]
}

impl Manifest {
    pub(crate) fn load(file: Option<&Path>) -> Result<Self> {
        let mut pins = vec![share::image("controller")?, share::image("earlier-controller")?];
        let Some(file) = file.map(Into::into).map_or_else(|| share::MANIFEST.replacement(), |file| Ok(Some(file)))?
        else {
            return Ok(Self {
                objects: share::parse(written_part(), "the built-in manifest")?,
                crds: OnceCell::new(),
                pins,
                built_in: true,
            });
        };
        let (crds, objects): (Vec<_>, Vec<_>) =
            share::read(&file)?.into_iter().partition(|object| object.id.kind == kinds::CRD);
        let unusable =
            || format!("{} cannot be used as the manifest; start from what `k3d-gpu manifest` prints", file.display());
        pins.push(check(&crds, &objects).with_context(unusable)?);
        Ok(Self { objects, crds: crds.into(), pins, built_in: false })
    }

    pub(crate) fn crds(&self) -> &[Object] {
        self.crds.get_or_init(|| {
            let crds: Vec<_> =
                serde_json::from_str(include_str!(concat!(env!("OUT_DIR"), "/crds.json"))).unwrap_or_default();
            crds.into_iter().filter_map(|crd| Object::parse(crd).ok()).collect()
        })
    }

    pub(crate) fn ids(&self) -> Vec<Id> {
        self.objects.iter().map(|object| object.id.clone()).chain(api::KINDS.iter().map(api::crd_id)).collect()
    }

    /// The router comes and goes with the controller. A manifest of the user's may have a Service of that name itself.
    pub(crate) fn ids_with_router(&self) -> Vec<Id> {
        let mut ids = self.ids();
        ids.retain(|id| !api::router_ids().contains(id));
        ids.extend(api::router_ids());
        ids
    }

    /// What `share/agent-sandbox.yml` must hold.
    pub(crate) fn text() -> Result<String> {
        api::crds::all()
            .iter()
            .try_fold(written_part().to_owned(), |text, crd| Ok(text + "---\n" + &yaml::to_string(crd)?))
    }
}

/// `down` guards these four CRDs and this one namespace, so a manifest may bring no others. Returns its image.
fn check(crds: &[Object], objects: &[Object]) -> Result<String> {
    let known = api::KINDS.map(|kind| api::crd_id(&kind));
    for id in crds.iter().chain(objects).map(|object| &object.id) {
        ensure!(id.kind != kinds::CRD || known.contains(id), "{id} is not one of agent-sandbox's four");
        let namespace = if id.kind == kinds::NAMESPACE { Some(&id.name) } else { id.namespace.as_ref() };
        ensure!(namespace.is_none_or(|name| name == SYSTEM_NAMESPACE), "{id} is outside {SYSTEM_NAMESPACE}");
        ensure!(!api::KINDS.contains(&id.kind), "{id} belongs in the profile");
    }
    for id in known {
        ensure!(crds.iter().any(|crd| crd.id == id && !crd.items("/spec/versions").is_empty()), "it lacks {id}");
    }
    let controller = objects.iter().find(|object| object.id == api::controller_id());
    controller.map(Workload::read).transpose()?;
    controller
        .map(image_of)
        .filter(|image| !image.is_empty())
        .with_context(|| format!("it lacks {} with an image", api::controller_id()))
}
