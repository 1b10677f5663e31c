//! The paths under which the tests and the benchmarks find each item. A layer's `mod.rs` adds its namesake here.

pub(crate) mod apply {
    pub use crate::{compat::requests::Rejection, k8s::connection::Connection};
}

pub(crate) mod cli {
    pub use crate::cli::entry::main;
}

pub(crate) mod cluster {
    pub use crate::k8s::kubeconfig::Kubeconfig;

    pub mod share {
        pub use crate::config::share::{DEVICE_PLUGIN, MANIFEST, PROFILE, Shared, image};
    }
}

pub(crate) mod local {
    pub use crate::{cluster::local::containerd::load, image::archive::Image, node::folder::Folder};

    pub mod images {
        pub use crate::image::builtin::{Builtin, PAUSE};
    }
}

pub mod object {
    pub use crate::{
        id::{Id, Kind},
        k8s::{
            json::{items, text},
            meta::Meta,
            names::random_suffix,
            object::Object,
        },
    };

    pub mod kinds {
        pub use crate::k8s::kinds::*;
    }
}

pub mod transport {
    pub use crate::k8s::transport::{Protocol, client};
}

pub mod yaml {
    pub use crate::k8s::yaml::{documents, to_string};
}
