//! The verdict on one object. `docs/ownership.md` states the rules.

use super::{
    managers, marks,
    verdict::{LABEL, Title, US, Verdict, labelled},
};
use crate::k8s::object::Object;

/// The verdict that an object's own metadata gives. Another's mark beats our label.
pub(crate) fn judge(object: &Object) -> Verdict {
    match marks::owner(&object.meta).or_else(|| managers::owner(object)) {
        Some(owner) => Verdict::Anothers(owner),
        None if labelled(object) => Verdict::Ours(Title::new(object, format!("label {LABEL}={US}"))),
        None => Verdict::Unmarked,
    }
}
