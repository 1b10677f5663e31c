//! All that `tests/` and `benches/` take from the crate.

pub use crate::{
    api::share::{DEVICE_PLUGIN, MANIFEST, PROFILE, image},
    daemons::node::folder::Folder,
    image::{
        archive::write as write_archive,
        builtin::{Builtin, PAUSE},
    },
    k8s::{
        items, text,
        transport::{Protocol, client},
        yaml::{documents, to_string as to_yaml},
    },
    sys::programs::{search_path, tools},
};
