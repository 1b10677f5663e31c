//! All that `tests/` and `benches/` take from the crate.

pub use crate::{
    api::share::{MANIFEST, image},
    image::builtin::PAUSE,
    k8s::{text, yaml::documents},
};
