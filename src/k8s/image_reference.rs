//! Image references, compared so that a mirror makes no difference.

const DEFAULT_REGISTRY: &str = "docker.io";

pub(crate) struct Image<'a> {
    /// The last segment of the path.
    pub(crate) name: &'a str,
    pub(crate) tag: Option<&'a str>,
    pub(crate) digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    pub(crate) fn parse(reference: &'a str) -> Self {
        let split = |text: &'a str, at| text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)));
        let (path, digest) = split(reference, '@');
        let (name, tag) = split(path.rsplit('/').next().unwrap_or(path), ':');
        Self { name, tag, digest }
    }
}

pub(crate) fn is_well_formed(reference: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    (1..=512).contains(&reference.len()) && reference.chars().all(is_allowed)
}

/// With the registry and the tag that a runtime assumes for a short name.
pub(crate) fn in_full(reference: &str) -> String {
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let path = match reference.split_once('/') {
        Some((DEFAULT_REGISTRY, name)) if !name.contains('/') => format!("{DEFAULT_REGISTRY}/library/{name}"),
        Some((first, _)) if is_host(first) => reference.into(),
        Some(_) => format!("{DEFAULT_REGISTRY}/{reference}"),
        None => format!("{DEFAULT_REGISTRY}/library/{reference}"),
    };
    let Image { tag, digest, .. } = Image::parse(reference);
    if tag.is_none() && digest.is_none() { path + ":latest" } else { path }
}

pub(crate) fn same(a: &str, b: &str) -> bool {
    let a = Image::parse(a);
    let b = Image::parse(b);
    match (a.digest, b.digest) {
        (Some(a), Some(b)) => a == b,
        _ => a.name == b.name && a.tag == b.tag,
    }
}

#[test]
fn a_short_reference_gets_the_default_registry_and_tag() {
    for (short, host, path) in [
        ("tool", DEFAULT_REGISTRY, "library/tool:latest"),
        (&format!("{DEFAULT_REGISTRY}/tool:3"), DEFAULT_REGISTRY, "library/tool:3"),
        ("team/tool:1", DEFAULT_REGISTRY, "team/tool:1"),
        ("example.com:5000/tool", "example.com:5000", "tool:latest"),
        ("example.com/tool@sha256:00", "example.com", "tool@sha256:00"),
    ] {
        assert_eq!(in_full(short), format!("{host}/{path}"));
    }
}
