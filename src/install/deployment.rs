//! The manifest's controller, fitted to a cluster. Pure.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::options::{Controller, Options};
use crate::{
    cluster::abilities::Abilities,
    config::share,
    image::builtin,
    k8s::{image_reference, kinds, meta::Meta, object::Object, workload::Workload},
    ownership::{
        controller::{RECORDED_CRDS, RECORDED_IMAGE, RECORDED_VERSION, controller_position, image_asked_for, image_of},
        installation::Installation,
    },
};

const CONTAINERS: &str = "/spec/template/spec/containers";

/// A manifest of the user's keeps the resources that it states.
pub(super) fn fitted(
    mut controller: Object,
    is_built_in: bool,
    options: &Options,
    live: &Installation,
    abilities: &Abilities,
) -> Result<Object> {
    let image = image_to_run(&controller, options, live, abilities)?;
    let mut patch = if is_built_in { left_to_limit_ranges(live) } else { json!({}) };
    patch["image"] = image.as_str().into();
    if let Some(policy) = abilities.pull_policy(&image) {
        patch["imagePullPolicy"] = policy.into();
    }
    let position = controller_position(&Workload::read(&controller)?.pod.containers);
    let container = controller.body.pointer_mut(&format!("{CONTAINERS}/{position}"));
    json_patch::merge(container.context("the manifest's controller has no container")?, &patch);

    controller.meta.set_annotation(RECORDED_IMAGE, &image);
    controller.meta.set_annotation(RECORDED_VERSION, crate::VERSION);
    let crds = live.crds().into_iter().map(|(crd, _)| crd);
    let reclaimed = crds.filter(|crd| live.was_reclaimed(crd) || live.reclaimed(crd, options.reclaim));
    let reclaimed = Vec::from_iter(reclaimed.map(|crd| crd.id.name.as_str()));
    if !reclaimed.is_empty() {
        controller.meta.set_annotation(RECORDED_CRDS, &reclaimed.join(","));
    }
    Ok(controller)
}

fn image_to_run(wanted: &Object, options: &Options, live: &Installation, abilities: &Abilities) -> Result<String> {
    let running = live.object(&wanted.id).map(image_asked_for);
    let stated = image_of(wanted);
    let was_builtin = running.as_ref().is_some_and(|image| image.starts_with(builtin::CONTROLLER));
    let is_builtin_by_default = (abilities.is_local() || was_builtin) && stated == share::image("controller")?;
    match (&options.controller, abilities.builtin()) {
        (Some(Controller::Image(image)), _) => Ok(image.clone()),
        (Some(Controller::Builtin), None) => bail!(
            "this cluster does not have the built-in images; `k3d-gpu image import --builtin` loads them into a k3d cluster"
        ),
        (Some(Controller::Builtin), Some(builtin)) => Ok(builtin.controller),
        (None, Some(builtin)) if is_builtin_by_default => Ok(builtin.controller),
        // The same image on a mirror stays there.
        _ => Ok(running.filter(|running| image_reference::same(running, &stated)).unwrap_or(stated)),
    }
}

/// The merge patch that drops from a container what its namespace has defaults for. Those are within its bounds.
fn left_to_limit_ranges(live: &Installation) -> Value {
    let mut patch = json!({"resources": {"requests": {}, "limits": {}}});
    let ranges = live.all_of(kinds::LIMIT_RANGE).flat_map(|range| range.items("/spec/limits"));
    for range in ranges.filter(|range| range["type"] == "Container") {
        for (defaults, bound) in [("defaultRequest", "requests"), ("default", "limits")] {
            for resource in range[defaults].as_object().into_iter().flat_map(|amounts| amounts.keys()) {
                patch["resources"][bound][resource] = Value::Null;
            }
        }
    }
    patch
}
