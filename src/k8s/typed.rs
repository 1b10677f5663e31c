//! Reads an object as the type of its kind, where a misspelt field does not compile.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
};
use kube::{Resource, api::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{kinds, object::Object};
use crate::id::{Id, Kind};

pub(crate) trait Typed: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static {
    const KIND: Kind;

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn id(&self) -> Id {
        Id { kind: Self::KIND, namespace: self.meta().namespace.clone(), name: self.name().into() }
    }
}

impl Typed for Pod {
    const KIND: Kind = kinds::POD;
}

impl Typed for Node {
    const KIND: Kind = kinds::NODE;
}

impl Typed for Deployment {
    const KIND: Kind = kinds::DEPLOYMENT;
}

impl Typed for StatefulSet {
    const KIND: Kind = kinds::STATEFUL_SET;
}

impl Typed for DaemonSet {
    const KIND: Kind = kinds::DAEMON_SET;
}

impl Typed for PersistentVolumeClaim {
    const KIND: Kind = kinds::VOLUME_CLAIM;
}

impl Typed for PersistentVolume {
    const KIND: Kind = kinds::VOLUME;
}

impl Object {
    pub(crate) fn read<T: Typed>(&self) -> Result<T> {
        #[derive(Serialize)]
        struct Whole<'a> {
            metadata: &'a ObjectMeta,
            #[serde(flatten)]
            body: &'a Value,
        }
        ensure!(self.id.kind == T::KIND, "{} is not a {}", self.id, T::KIND.name);
        // Through text, as kube reads it: a second parser for a pod would add much to the program's size.
        let text = serde_json::to_string(&Whole { metadata: &self.meta, body: &self.body })?;
        serde_json::from_str(&text).with_context(|| format!("cannot read {}", self.id))
    }

    /// For what must not depend on a status that another controller wrote.
    pub(crate) fn read_spec<S: DeserializeOwned>(&self) -> Result<S> {
        serde_json::from_str(&self.body["spec"].to_string()).with_context(|| format!("cannot read {}", self.id))
    }
}
