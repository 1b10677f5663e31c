//! Reads YAML and JSON as people save them. The only module that knows serde_yaml.

use std::{cell::Cell, fmt, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MAX_BYTES: usize = 16 << 20;
/// Far above any real manifest, and low enough that an alias bomb ends in a fraction of a second.
const MAX_VALUES: usize = 500_000;
/// libyaml takes quadratic time over open brackets, before any limit of its own applies.
const MAX_OPEN_BRACKETS: usize = 1_000;

/// A file's text, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= MAX_BYTES,
        "{} is over the limit of 16 MiB; check that it is the right file",
        path.display()
    );
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not text; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// Every document that is not empty. `source` names the text in errors.
pub fn documents(text: &str, source: &str) -> Result<Vec<Value>> {
    if text.trim_start().starts_with('{')
        && let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect()
    {
        return Ok(values);
    }
    ensure!(open_brackets(text) <= MAX_OPEN_BRACKETS, "{source} nests over {MAX_OPEN_BRACKETS} brackets deep");
    let (values, bytes) = (Cell::new(MAX_VALUES), Cell::new(MAX_BYTES));
    let mut found = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text) {
        let value = Budget { values: &values, bytes: &bytes }.deserialize(document).map_err(|error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            anyhow!("{source}{line}: {error}; correct the YAML and run again")
        })?;
        found.extend((!value.is_null()).then_some(value));
    }
    Ok(found)
}

pub fn to_string(value: &Value) -> Result<String> {
    Ok(serde_yaml::to_string(value)?)
}

fn open_brackets(text: &str) -> usize {
    let depths = text.bytes().scan(0usize, |depth, byte| {
        match byte {
            b'[' | b'{' => *depth += 1,
            b']' | b'}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// Builds JSON and pays for each value, so that aliases cannot expand without bound.
#[derive(Clone, Copy)]
struct Budget<'a> {
    values: &'a Cell<usize>,
    bytes: &'a Cell<usize>,
}

fn spend<E: de::Error>(left: &Cell<usize>, amount: usize) -> Result<(), E> {
    let too_large = || E::custom(format!("with its aliases expanded this is over 16 MiB or {MAX_VALUES} values"));
    left.set(left.get().checked_sub(amount).ok_or_else(too_large)?);
    Ok(())
}

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        spend(self.values, 1)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        spend(self.bytes, text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        let mut merged = Vec::new();
        while let Some(key) = entries.next_key::<String>()? {
            spend(self.bytes, key.len())?;
            match (key.as_str(), entries.next_value_seed(self)?) {
                ("<<", Value::Array(sources)) => merged.extend(sources),
                ("<<", source) => merged.push(source),
                (_, value) => drop(map.insert(key, value)),
            }
        }
        for source in merged {
            let Value::Object(source) = source else { return Err(de::Error::custom("`<<` takes only mappings")) };
            for (key, value) in source {
                map.entry(key).or_insert(value);
            }
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        documents(&read_text(file.path())?, "f.yml")
    }

    #[test]
    fn files_as_people_save_them_read_like_the_clean_one() {
        let clean = "a: {x: 1, y: two}\nb: {x: 1, y: three}\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants = [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
            format!("# note\n---\n---\n{clean}---\n# nothing\n").into_bytes(),
            b"a: &a {x: 1, y: two}\nb: {y: three, <<: *a}".to_vec(),
            b"{\n\t\"a\": {\"x\": 1, \"y\": \"two\"},\n\t\"b\": {\"x\": 1, \"y\": \"three\"}\n}".to_vec(),
            utf16,
        ];
        for variant in variants {
            assert_eq!(read(variant).unwrap(), [json!({"a": {"x": 1, "y": "two"}, "b": {"x": 1, "y": "three"}})]);
        }
    }

    #[test]
    fn broken_yaml_names_file_and_line() {
        let error = read("a: 1\n---\nb: 2\n  c: 3\n").unwrap_err().to_string();
        assert!(error.starts_with("f.yml:4:"), "{error}");
    }

    #[test]
    fn bombs_and_large_files_are_refused() {
        let levels = (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)));
        assert!(read(format!("l0: &l0 [x]\n{}", levels.collect::<String>())).is_err());
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(5_000));
        assert!(read(wide).unwrap_err().to_string().contains("aliases"));
        assert!(read("[".repeat(1 << 20)).unwrap_err().to_string().contains("brackets"));
        assert!(read(vec![b' '; MAX_BYTES + 1]).unwrap_err().to_string().contains("16 MiB"));
    }
}
