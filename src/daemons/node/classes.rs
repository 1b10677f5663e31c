//! The RuntimeClasses and the StorageClass of a local cluster.

use serde_json::json;

use super::record::Record;
use crate::{
    api::abilities::{EFFICIENT_CLASS, NVIDIA_CLASS},
    id::Kind,
    k8s::{Meta, Object, kinds},
};

const STORAGE_CLASS: Kind = Kind::new("storage.k8s.io", "v1", "StorageClass", "storageclasses");
pub(super) const LOCAL_PATH: &str = "local-path";
pub(super) const PROVISIONER: &str = "k3d-gpu.io/local-path";

/// Each has a handler of the same name in containerd.
pub(super) fn runtime_classes(record: &Record) -> impl Iterator<Item = &'static str> {
    let efficient = record.efficient_cpus.is_some().then_some(EFFICIENT_CLASS);
    let nvidia = (record.gpus > 0).then_some(NVIDIA_CLASS);
    efficient.into_iter().chain(nvidia)
}

pub(crate) fn objects(record: &Record) -> Vec<Object> {
    let runtime_class = |name: &str| Object::new(kinds::RUNTIME_CLASS.named(name), json!({"handler": name}));
    let mut storage_class = Object::new(STORAGE_CLASS.named(LOCAL_PATH), json!({"provisioner": PROVISIONER}));
    storage_class.meta.set_annotation("storageclass.kubernetes.io/is-default-class", "true");
    runtime_classes(record).map(runtime_class).chain([storage_class]).collect()
}
