//! Kubernetes objects of any kind.

use std::{borrow::Cow, cmp::Ordering, fmt};

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, ser::SerializeMap};
use serde_json::{Value, json};

/// Two kinds are equal whatever their versions: they name the same stored objects.
#[derive(Clone, Debug)]
pub struct Kind {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub name: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

pub mod kinds {
    use super::Kind;

    const RBAC: &str = "rbac.authorization.k8s.io";
    const ADMISSION: &str = "admissionregistration.k8s.io";
    pub const NAMESPACE: Kind = Kind::new("", "v1", "Namespace", "namespaces");
    pub const NODE: Kind = Kind::new("", "v1", "Node", "nodes");
    pub const POD: Kind = Kind::new("", "v1", "Pod", "pods");
    pub const SECRET: Kind = Kind::new("", "v1", "Secret", "secrets");
    pub const SERVICE: Kind = Kind::new("", "v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Kind = Kind::new("", "v1", "ServiceAccount", "serviceaccounts");
    pub const VOLUME_CLAIM: Kind = Kind::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub(crate) const CONFIG_MAP: Kind = Kind::new("", "v1", "ConfigMap", "configmaps");
    pub(crate) const LIMIT_RANGE: Kind = Kind::new("", "v1", "LimitRange", "limitranges");
    pub(crate) const EVENTS: [Kind; 2] =
        [Kind::new("", "v1", "Event", "events"), Kind::new("events.k8s.io", "v1", "Event", "events")];
    pub const DEPLOYMENT: Kind = Kind::new("apps", "v1", "Deployment", "deployments");
    pub const STATEFUL_SET: Kind = Kind::new("apps", "v1", "StatefulSet", "statefulsets");
    pub const DAEMON_SET: Kind = Kind::new("apps", "v1", "DaemonSet", "daemonsets");
    pub const CRD: Kind =
        Kind::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const CLUSTER_ROLE_BINDING: Kind = Kind::new(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings");
    pub const LEASE: Kind = Kind::new("coordination.k8s.io", "v1", "Lease", "leases");
    pub const NETWORK_POLICY: Kind = Kind::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
    pub const RUNTIME_CLASS: Kind = Kind::new("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
    pub const POLICY: Kind = Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
    pub const POLICY_BINDING: Kind =
        Kind::new(ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

    pub const WORKLOADS: [Kind; 8] = [
        POD,
        DEPLOYMENT,
        STATEFUL_SET,
        DAEMON_SET,
        Kind::new("apps", "v1", "ReplicaSet", "replicasets"),
        Kind::new("", "v1", "ReplicationController", "replicationcontrollers"),
        Kind::new("batch", "v1", "Job", "jobs"),
        Kind::new("batch", "v1", "CronJob", "cronjobs"),
    ];
}

impl Kind {
    pub const fn new(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        use Cow::Borrowed;
        Self { group: Borrowed(group), version: Borrowed(version), name: Borrowed(name), plural: Borrowed(plural) }
    }

    /// Guesses the plural, as is right for every built-in kind.
    pub fn parse(api_version: &str, name: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let ApiResource { group, version, kind, plural, .. } =
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name));
        Self { group: group.into(), version: version.into(), name: kind.into(), plural: plural.into() }
    }

    /// Whether an owner reference names this kind.
    pub(crate) fn is_named_by(&self, owner: &OwnerReference) -> bool {
        self.name == owner.kind && self.group == group_of(&owner.api_version)
    }

    /// Whether an object of this kind controls that one.
    pub(crate) fn controls(&self, object: &ObjectMeta) -> bool {
        controller_of(object).is_some_and(|owner| self.is_named_by(owner))
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// `plural.group`, which is also the name of a custom kind's CRD.
    pub fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.to_string() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub fn api_resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&self.group, &self.version, &self.name), &self.plural)
    }

    pub fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("/namespaces/{}", escape(name))).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version(), escape(&self.plural))
    }

    pub fn named(&self, name: &str) -> Id {
        Id { kind: self.clone(), namespace: None, name: name.into() }
    }

    pub fn at(&self, namespace: &str, name: &str) -> Id {
        Id { kind: self.clone(), namespace: Some(namespace.into()), name: name.into() }
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

pub(crate) fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.name, &self.group).cmp(&(&other.name, &other.group))
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kind {}

/// Makes text safe as one segment of a path or one value of a query.
pub fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}

pub fn is_dns_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// Random lower-case letters and digits, for names.
pub fn random_suffix(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

impl Id {
    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.path(self.namespace.as_deref()), escape(&self.name))
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace.as_deref() == Some(namespace)
    }

    /// The words that name this object to kubectl.
    pub fn kubectl(&self) -> String {
        let scope = self.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        format!("{} {}{scope}", self.kind.name.to_lowercase(), self.name)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == kinds::CRD { "CRD" } else { &self.kind.name };
        match &self.namespace {
            Some(namespace) => write!(formatter, "{kind} {namespace}/{}", self.name),
            None => write!(formatter, "{kind} {}", self.name),
        }
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(4))?;
        map.serialize_entry("apiVersion", &self.kind.api_version())?;
        map.serialize_entry("kind", &self.kind.name)?;
        map.serialize_entry("namespace", &self.namespace)?;
        map.serialize_entry("name", &self.name)?;
        map.end()
    }
}

#[derive(Clone, PartialEq)]
pub struct Object {
    pub id: Id,
    pub meta: ObjectMeta,
    /// A mapping of everything but `apiVersion`, `kind` and `metadata`.
    pub body: Value,
}

/// Leaves the body out: it may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.id)
    }
}

impl Object {
    pub fn new(id: Id, body: Value) -> Self {
        let meta = ObjectMeta { name: Some(id.name.clone()), namespace: id.namespace.clone(), ..ObjectMeta::default() };
        Self { id, meta, body }
    }

    /// An object that states its own kind, as in a manifest.
    pub fn parse(value: Value) -> Result<Self> {
        let api_version = value["apiVersion"].as_str().context("it has no apiVersion")?;
        Self::of_kind(&Kind::parse(api_version, value["kind"].as_str().context("it has no kind")?), value)
    }

    pub fn of_kind(kind: &Kind, value: Value) -> Result<Self> {
        let Value::Object(mut fields) = value else { bail!("it is not a mapping") };
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
        let meta: ObjectMeta = serde_json::from_value(fields.remove("metadata").context("it has no metadata")?)
            .context("its metadata is malformed")?;
        let name = meta.name.clone().context("it has no metadata.name")?;
        Ok(Self { id: Id { kind: kind.clone(), namespace: meta.namespace.clone(), name }, meta, body: fields.into() })
    }

    pub fn to_json(&self) -> Value {
        let mut value =
            json!({"apiVersion": self.id.kind.api_version(), "kind": self.id.kind.name, "metadata": self.meta});
        for (key, field) in self.body.as_object().into_iter().flatten() {
            value[key] = field.clone();
        }
        value
    }

    /// The value at a JSON pointer into the body, or null.
    pub fn at(&self, pointer: &str) -> &Value {
        self.body.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    pub fn number(&self, pointer: &str) -> i64 {
        self.at(pointer).as_i64().unwrap_or_default()
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        items(self.at(pointer))
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == name)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition["status"] == "True")
    }

    /// Applies a JSON merge patch to the body.
    pub fn merge(&mut self, patch: &Value) {
        json_patch::merge(&mut self.body, patch);
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Shorthand for the optional fields of `ObjectMeta`.
pub trait Meta {
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn set_label(&mut self, key: &str, value: &str);
    fn set_annotation(&mut self, key: &str, value: &str);
    fn uid(&self) -> &str;
    /// The UID of the owner that controls the object.
    fn controller(&self) -> Option<&str>;
    /// The kind's name alone, which other groups may use too.
    fn controller_kind(&self) -> Option<&str>;
    fn terminating(&self) -> bool;
}

impl Meta for ObjectMeta {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn set_label(&mut self, key: &str, value: &str) {
        self.labels.get_or_insert_default().insert(key.into(), value.into());
    }

    fn set_annotation(&mut self, key: &str, value: &str) {
        self.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn controller(&self) -> Option<&str> {
        controller_of(self).map(|owner| &*owner.uid)
    }

    fn controller_kind(&self) -> Option<&str> {
        controller_of(self).map(|owner| &*owner.kind)
    }

    fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// Whether `live` has all that `wanted` states. Defaults and others' additions do not count as differences.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, field)| covers(&live[key], field)),
        // The server merges lists of named items, so applying ours would not remove another's entry.
        Value::Array(list) if !list.is_empty() && list.iter().all(|item| item["name"].is_string()) => {
            list.iter().all(|item| items(live).iter().any(|candidate| covers(candidate, item)))
        }
        Value::Array(list) => {
            list.len() == items(live).len() && items(live).iter().zip(list).all(|(live, item)| covers(live, item))
        }
        // The server drops zero values from built-in kinds.
        _ => live == wanted || (live.is_null() && (wanted == "" || *wanted == false || *wanted == 0)),
    }
}
