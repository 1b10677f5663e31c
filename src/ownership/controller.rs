//! Recognising agent-sandbox controllers, and judging ours.

use serde_json::Value;

use super::{
    Basis, Owner, Title, US, Verdict,
    image::{self, Image},
    judge, managers,
};
use crate::{
    api,
    object::{Meta, Object, text},
};

/// What the controller records of its install.
pub const RECORDED_IMAGE: &str = "k3d-gpu.io/image";
pub const RECORDED_VERSION: &str = "k3d-gpu.io/version";
/// The CRDs that `--reclaim` put to use, comma-separated.
pub const RECORDED_CRDS: &str = "k3d-gpu.io/reclaimed-crds";

pub const CONTAINERS: &str = "/spec/template/spec/containers";

fn is_controller_image(container: &Value) -> bool {
    Image::parse(text(&container["image"])).name == api::CONTROLLER
}

/// The controller's own container, among any sidecars.
pub fn controller_container(workload: &Object) -> &Value {
    let containers = workload.items(CONTAINERS);
    let named = containers.iter().find(|container| container["name"] == api::CONTROLLER);
    named.or(containers.iter().find(|it| is_controller_image(it))).or(containers.first()).unwrap_or(&Value::Null)
}

pub fn controller_image(workload: &Object) -> &str {
    text(&controller_container(workload)["image"])
}

/// The live image, unless that is only what admission made of the one that we applied.
pub(crate) fn image_asked_for(controller: &Object) -> &str {
    let holders = managers::image_holders(controller, text(&controller_container(controller)["name"]));
    let recorded = controller.meta.annotation(RECORDED_IMAGE).filter(|_| holders == [US]);
    recorded.unwrap_or(controller_image(controller))
}

/// Whether a Deployment or StatefulSet runs a controller image, or holds the controller's rights through `bindings`.
pub fn is_controller(workload: &Object, bindings: &[&Object]) -> bool {
    let account = workload.at("/spec/template/spec/serviceAccountName").as_str().unwrap_or("default");
    let bound = |subject: &Value| {
        subject["kind"] == "ServiceAccount"
            && subject["name"] == account
            && workload.id.is_in(text(&subject["namespace"]))
    };
    workload.items(CONTAINERS).iter().any(is_controller_image)
        || bindings.iter().any(|binding| binding.items("/subjects").iter().any(bound))
}

/// `pins` are the images that make an unlabelled controller ours.
pub(super) fn judge_controller(controller: &Object, pins: &[String]) -> Verdict {
    let (verdict, image) = (judge(controller), controller_image(controller));
    let digest = Image::parse(image).digest;
    match (&verdict, controller.meta.annotation(RECORDED_IMAGE)) {
        (Verdict::Unmarked, _) if digest.is_some() && pins.iter().any(|pin| Image::parse(pin).digest == digest) => {
            Verdict::Ours(Title::new(controller, "runs the pinned image"))
        }
        (Verdict::Ours(_), Some(recorded)) if !image::same(image, recorded) => {
            let holders = managers::image_holders(controller, text(&controller_container(controller)["name"]));
            // An admission webhook that rewrites our own request leaves no manager.
            if holders == [US] {
                return verdict;
            }
            let by_hand = !holders.is_empty() && holders.iter().all(|holder| managers::BY_HAND.contains(holder));
            let by = if holders.is_empty() { "someone".into() } else { holders.join(", ") };
            Verdict::Anothers(Owner {
                name: format!("whoever changed its image ({by})"),
                evidence: format!("k3d-gpu had applied {recorded}"),
                basis: if by_hand { Basis::Edit } else { Basis::Takeover },
                removal: None,
            })
        }
        _ => verdict,
    }
}

/// A controller that is not the manifest's is never ours, even as a copy that has our label.
pub(super) fn judge_rival(rival: &Object) -> Verdict {
    match judge(rival) {
        Verdict::Ours(_) => Verdict::Unmarked,
        verdict => verdict,
    }
}
