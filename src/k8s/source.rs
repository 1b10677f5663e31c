//! What to read.

use crate::id::{Id, Kind};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Whole,
    Metadata,
}

/// A collection to list or watch.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub labels: String,
    pub fields: String,
}

impl Source {
    pub fn all(kind: &Kind) -> Self {
        Self { kind: kind.clone(), namespace: None, labels: String::new(), fields: String::new() }
    }

    pub fn within(kind: &Kind, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..Self::all(kind) }
    }

    pub fn one(id: &Id) -> Self {
        let name = id.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { namespace: id.namespace.clone(), fields: format!("metadata.name={name}"), ..Self::all(&id.kind) }
    }
}
