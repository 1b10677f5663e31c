//! Reads one field of a pool file.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use serde_json::Value;

/// `None` for one that is left out or empty.
pub(super) fn field<T>(pool: &Value, name: &'static str, read: impl FnOnce(&Value) -> Result<T>) -> Result<Option<T>> {
    Some(&pool[name]).filter(|value| !value.is_null()).map(read).transpose().context(name)
}

/// A number reads the same in quotes and without.
pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into())
}

pub(super) fn count<T: std::str::FromStr + PartialOrd + std::fmt::Display>(
    value: &Value,
    range: RangeInclusive<T>,
) -> Result<T> {
    let text = text_of(value);
    let number = text.trim_end_matches(".0").parse().ok().filter(|number| range.contains(number));
    number.with_context(|| format!("write a whole number from {} to {}", range.start(), range.end()))
}
