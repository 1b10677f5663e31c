//! The templates and pools that k3d-gpu offers, and their rendering into objects.

pub(crate) mod confinement;
pub(crate) mod definition;
pub(crate) mod description;
pub(crate) mod field;
pub(crate) mod flags;
pub(crate) mod limits;
pub(crate) mod listing;
pub(crate) mod network;
pub(crate) mod network_fields;
pub(crate) mod pool_fields;
pub(crate) mod pool_file;
pub(crate) mod pools;
pub(crate) mod render;
pub(crate) mod serving;
pub(crate) mod template;
pub(crate) mod wanted;
pub(crate) mod work_folders;
