//! Reads from a cluster. A failed read is an error and never "none".

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::future::try_join_all;
use http::header::{ACCEPT, HeaderValue};
use kube::core::{
    ListMeta, Request,
    params::{GetParams, ListParams, Patch},
    subresource::LogParams,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    connection::{ApiError, Connection},
    kinds,
    object::Object,
    typed::{Typed, View},
};
use crate::{
    finding::{Finding, Reason},
    id::{Id, Kind},
};

const PAGE: u32 = 500;
/// kube asks for metadata alone, which an aggregated API may refuse. These let it answer with the whole.
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    Whole,
    Metadata,
}

/// A collection to list or watch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<String>,
    pub(crate) labels: String,
    pub(crate) fields: String,
}

impl Source {
    pub(crate) fn all(kind: &Kind) -> Self {
        Self { kind: kind.clone(), namespace: None, labels: String::new(), fields: String::new() }
    }

    pub(crate) fn within(kind: &Kind, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..Self::all(kind) }
    }

    pub(crate) fn one(id: &Id) -> Self {
        let name = id.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { namespace: id.namespace.clone(), fields: format!("metadata.name={name}"), ..Self::all(&id.kind) }
    }
}

#[derive(Deserialize)]
struct ListPage<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a serde_json::value::RawValue>>,
}

impl Connection {
    /// For what is not an object.
    pub(crate) async fn fetch(&self, path: &str) -> Result<Bytes, ApiError> {
        self.fetch_accepting(path, "*/*").await
    }

    pub(crate) async fn fetch_accepting(&self, path: &str, media: &str) -> Result<Bytes, ApiError> {
        self.request(http::Request::get(path).header(ACCEPT, media).body(Vec::new())?).await
    }

    pub(crate) async fn get(&self, id: &Id, detail: Detail) -> Result<Option<Object>> {
        let mut request = requests_about(id).get(&id.name, &GetParams::default())?;
        if detail == Detail::Metadata {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA));
        }
        match self.request(request).await {
            Ok(answer) => object_in(&answer, &id.kind).map(Some),
            Err(ApiError { code: 404, .. }) => Ok(None),
            Err(error) => bail!(Finding { object: Some(id.clone()), ..error.finding(Reason::ReadFailed, "read it") }),
        }
    }

    pub(crate) async fn get_as<T: Typed>(&self, id: &Id) -> Result<Option<T>> {
        self.get(id, Detail::Whole).await?.map(|object| object.read()).transpose()
    }

    /// Reads every page, and holds on only to what `keep` returns.
    pub(crate) async fn list<T>(
        &self,
        source: &Source,
        detail: Detail,
        mut keep: impl FnMut(Object) -> Option<T>,
    ) -> Result<Vec<T>> {
        let Source { kind, namespace, labels, fields } = source;
        let what = format!("list {} in {}", kind.resource(), namespace.as_deref().unwrap_or("the cluster"));
        let requests = Request::new(kind.path(namespace.as_deref()));
        let mut params = ListParams::default().labels(labels).fields(fields).limit(PAGE);
        let mut kept = Vec::new();
        loop {
            let mut request = requests.list(&params)?;
            if detail == Detail::Metadata {
                request.headers_mut().insert(ACCEPT, HeaderValue::from_static(METADATA_LIST));
            }
            let answer = self.request(request).await.map_err(|error| error.finding(Reason::ReadFailed, &what))?;
            let page: ListPage =
                serde_json::from_slice(&answer).with_context(|| format!("cannot {what}: the answer is not a list"))?;
            for item in page.items.into_iter().flatten() {
                kept.extend(keep(object_in(item.get().as_bytes(), kind)?));
            }
            match page.metadata.continue_ {
                Some(token) if !token.is_empty() => params.continue_token = Some(token),
                _ => return Ok(kept),
            }
        }
    }

    pub(crate) async fn list_whole(&self, source: &Source) -> Result<Vec<Object>> {
        self.list(source, Detail::Whole, Some).await
    }

    pub(crate) async fn view(&self, sources: &[Source]) -> Result<View> {
        Ok(try_join_all(sources.iter().map(|source| self.list_whole(source))).await?.into_iter().flatten().collect())
    }

    pub(crate) async fn list_as<T: Typed>(&self, source: &Source) -> Result<Vec<T>> {
        self.list_whole(source).await?.iter().map(Object::read).collect()
    }

    /// For a custom kind, of which there is none if its CRD is missing.
    pub(crate) async fn list_if_defined(&self, source: &Source) -> Result<Vec<Object>> {
        let objects = self.list_whole(source).await;
        let crd = kinds::CRD.named(&source.kind.resource());
        if objects.is_err() && matches!(self.get(&crd, Detail::Metadata).await, Ok(None)) {
            return Ok(Vec::new());
        }
        objects
    }
}

pub(crate) async fn pod_log(cluster: &Connection, pod: &Id, lines: usize) -> Result<String> {
    let params = LogParams { tail_lines: lines.try_into().ok(), limit_bytes: Some(64 << 10), ..LogParams::default() };
    let log = cluster.request(requests_about(pod).logs(&pod.name, &params)?).await?;
    Ok(String::from_utf8_lossy(&log).into_owned())
}

pub(super) fn object_in(answer: &[u8], kind: &Kind) -> Result<Object> {
    let object = serde_json::from_slice(answer).map_err(Into::into).and_then(|value| Object::of_kind(kind, value));
    object.with_context(|| format!("the server's answer is not a {}; check the kubeconfig's server", kind.name))
}

/// kube's builder for the requests about this object.
pub(crate) fn requests_about(id: &Id) -> Request {
    Request::new(id.kind.path(id.namespace.as_deref()))
}

/// An apply that can only create: no live object has this version, so the server creates it or answers 409.
pub(crate) fn only_creating(mut object: Value) -> Patch<Value> {
    object["metadata"]["resourceVersion"] = "1".into();
    Patch::Apply(object)
}
