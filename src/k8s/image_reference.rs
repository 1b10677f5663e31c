//! Image references, compared so that a mirror makes no difference.

pub struct Image<'a> {
    /// The last segment of the path.
    pub name: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    pub fn parse(reference: &'a str) -> Self {
        let split = |text: &'a str, at| text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)));
        let (path, digest) = split(reference, '@');
        let (name, tag) = split(path.rsplit('/').next().unwrap_or(path), ':');
        Self { name, tag, digest }
    }
}

pub fn same(a: &str, b: &str) -> bool {
    let a = Image::parse(a);
    let b = Image::parse(b);
    match (a.digest, b.digest) {
        (Some(a), Some(b)) => a == b,
        _ => a.name == b.name && a.tag == b.tag,
    }
}
