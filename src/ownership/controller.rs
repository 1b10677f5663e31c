//! Recognising agent-sandbox controllers, and judging ours.

use k8s_openapi::api::core::v1::Container;
use serde_json::Value;

use super::{
    managers,
    marks::judge,
    verdict::{EvidenceKind, Owner, Title, US, Verdict},
};
use crate::{
    api,
    k8s::{ContainerFacts, Meta, Object, Workload, image_reference, image_reference::Image, text},
};

/// What the controller records of its install.
pub(crate) const RECORDED_IMAGE: &str = "k3d-gpu.io/image";
pub(crate) const RECORDED_VERSION: &str = "k3d-gpu.io/version";
/// The CRDs that `--reclaim` put to use, comma-separated.
pub(crate) const RECORDED_CRDS: &str = "k3d-gpu.io/reclaimed-crds";

fn is_controller_image(container: &Container) -> bool {
    Image::parse(container.image()).name == api::CONTROLLER
}

/// Where the controller's own container stands, among any sidecars.
pub(crate) fn controller_position(containers: &[Container]) -> usize {
    let by_name = containers.iter().position(|container| container.name == api::CONTROLLER);
    by_name.or(containers.iter().position(is_controller_image)).unwrap_or(0)
}

/// An empty one if the workload has none.
pub(crate) fn container_of(controller: &Object) -> Container {
    let containers = Workload::of_live(controller).pod.containers;
    let position = controller_position(&containers);
    containers.into_iter().nth(position).unwrap_or_default()
}

pub(crate) fn image_of(controller: &Object) -> String {
    container_of(controller).image.unwrap_or_default()
}

/// The live image, unless that is only what admission made of the one that we applied.
pub(crate) fn image_asked_for(controller: &Object) -> String {
    let container = container_of(controller);
    match controller.meta.annotation(RECORDED_IMAGE) {
        Some(recorded) if managers::image_holders(controller, &container.name) == [US] => recorded.into(),
        _ => container.image().into(),
    }
}

/// Whether a Deployment or StatefulSet runs a controller image, or holds the controller's rights through `bindings`.
pub(crate) fn is_controller(workload: &Object, bindings: &[&Object]) -> bool {
    let pod = Workload::of_live(workload).pod;
    let account = pod.service_account_name.as_deref().unwrap_or("default");
    let bound = |subject: &Value| {
        subject["kind"] == "ServiceAccount"
            && subject["name"] == account
            && workload.id.is_in(text(&subject["namespace"]))
    };
    pod.containers.iter().any(is_controller_image)
        || bindings.iter().any(|binding| binding.items("/subjects").iter().any(bound))
}

/// `pins` are the images that make an unlabelled controller ours.
pub(super) fn judge_controller(controller: &Object, pins: &[String]) -> Verdict {
    let verdict = judge(controller);
    let container = container_of(controller);
    let image = container.image();
    let digest = Image::parse(image).digest;
    match (&verdict, controller.meta.annotation(RECORDED_IMAGE)) {
        (Verdict::Unmarked, _) if digest.is_some() && pins.iter().any(|pin| Image::parse(pin).digest == digest) => {
            Verdict::Ours(Title::new(controller, "runs the pinned image"))
        }
        (Verdict::Ours(_), Some(recorded)) if !image_reference::same(image, recorded) => {
            let holders = managers::image_holders(controller, &container.name);
            // An admission webhook that rewrites our own request leaves no manager.
            if holders == [US] {
                return verdict;
            }
            let by_hand = !holders.is_empty() && holders.iter().all(|holder| managers::BY_HAND.contains(holder));
            let by = if holders.is_empty() { "someone".into() } else { holders.join(", ") };
            Verdict::Anothers(Owner {
                name: format!("whoever changed its image ({by})"),
                evidence: format!("k3d-gpu had applied {recorded}"),
                kind: if by_hand { EvidenceKind::Edit } else { EvidenceKind::Takeover },
                removal: None,
            })
        }
        _ => verdict,
    }
}

/// A controller that is not the manifest's is never ours, even as a copy that has our label.
pub(super) fn judge_other_controller(other: &Object) -> Verdict {
    match judge(other) {
        Verdict::Ours(_) => Verdict::Unmarked,
        verdict => verdict,
    }
}
