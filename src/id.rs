//! How a Kubernetes object is named.

use std::{borrow::Cow, cmp::Ordering, fmt};

use anyhow::Result;
use kube::core::{ApiResource, GroupVersionKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, ser::SerializeMap};

/// Two kinds are equal whatever their versions: they name the same stored objects.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub(crate) group: Cow<'static, str>,
    pub(crate) version: Cow<'static, str>,
    pub(crate) name: Cow<'static, str>,
    pub(crate) plural: Cow<'static, str>,
}

impl Kind {
    pub(crate) const fn new(
        group: &'static str,
        version: &'static str,
        name: &'static str,
        plural: &'static str,
    ) -> Self {
        use Cow::Borrowed;
        Self { group: Borrowed(group), version: Borrowed(version), name: Borrowed(name), plural: Borrowed(plural) }
    }

    /// Guesses the plural, as is right for every built-in kind.
    pub(crate) fn parse(api_version: &str, name: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let ApiResource { group, version, kind, plural, .. } =
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name));
        Self { group: group.into(), version: version.into(), name: kind.into(), plural: plural.into() }
    }

    pub(crate) fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// `plural.group`, which is also the name of a custom kind's CRD.
    pub(crate) fn resource(&self) -> String {
        if self.group.is_empty() { self.plural.to_string() } else { format!("{}.{}", self.plural, self.group) }
    }

    pub(crate) fn api_resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&self.group, &self.version, &self.name), &self.plural)
    }

    pub(crate) fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("/namespaces/{}", escape(name))).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version(), escape(&self.plural))
    }

    pub(crate) fn named(&self, name: &str) -> Id {
        Id { kind: self.clone(), namespace: None, name: name.into() }
    }

    pub(crate) fn at(&self, namespace: &str, name: &str) -> Id {
        Id { kind: self.clone(), namespace: Some(namespace.into()), name: name.into() }
    }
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

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Makes text safe as one segment of a path or one value of a query.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

impl Id {
    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.kind.path(self.namespace.as_deref()), escape(&self.name))
    }

    pub(crate) fn is_in(&self, namespace: &str) -> bool {
        self.namespace.as_deref() == Some(namespace)
    }

    /// The words that name this object to kubectl.
    pub(crate) fn kubectl(&self) -> String {
        let scope = self.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        format!("{} {}{scope}", self.kind.name.to_lowercase(), self.name)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind.resource() == "customresourcedefinitions.apiextensions.k8s.io" {
            "CRD"
        } else {
            &self.kind.name
        };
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
