//! Parsers for the values of flags.

use std::time::Duration;

use anyhow::Result;
use clap::{ValueEnum, builder::PossibleValue};
use jiff::{Span, SpanRelativeTo};

use crate::{
    cluster::driver::Driver,
    k8s::{
        image_reference,
        names::{is_dns_label, is_dns_name},
    },
    pool::wanted::Cores,
};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A bare number is seconds, as the shell k3d-gpu's variables have it.
pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let with_units =
        || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok();
    let duration = seconds.or_else(with_units).filter(|duration| *duration <= YEAR);
    duration.ok_or_else(|| "write a duration of at most a year, such as 90s or 5m".into())
}

pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|duration| {
        if duration.is_zero() { Err("write a duration above zero, such as 90s".into()) } else { Ok(duration) }
    })
}

pub(super) fn cluster_name(text: &str) -> Result<String, String> {
    let valid = text.len() <= 32 && text.to_ascii_lowercase().split('.').all(is_dns_label);
    valid.then(|| text.into()).ok_or_else(|| "write a host name of at most 32 letters, digits and dashes".into())
}

pub(super) fn sandbox_name(text: &str) -> Result<String, String> {
    is_dns_name(text).then(|| text.into()).ok_or_else(|| "write a name as `k3d-gpu sandbox ls` shows it".into())
}

pub(super) fn new_name(text: &str) -> Result<String, String> {
    is_dns_label(text)
        .then(|| text.into())
        .ok_or_else(|| "write at most 63 lower-case letters, digits and dashes".into())
}

pub(super) fn pool_name(text: &str) -> Result<String, String> {
    is_dns_name(text).then(|| text.into()).ok_or_else(|| "write a name as `k3d-gpu sandbox pools` shows it".into())
}

pub(super) fn image(text: &str) -> Result<String, String> {
    let valid = image_reference::is_well_formed(text);
    valid.then(|| text.into()).ok_or_else(|| "write an image reference such as example.com/team/python:3.13".into())
}

impl ValueEnum for Driver {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::K3d, Self::Local]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::K3d => PossibleValue::new("k3d").help("k3s in Docker"),
            Self::Local => PossibleValue::new("local")
                .help("Kubernetes straight on this machine, in namespaces of its own; needs root"),
        })
    }
}

impl ValueEnum for Cores {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Efficient, Self::Any]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Efficient => {
                PossibleValue::new("efficient").help("Only efficiency cores, where the machine has them")
            }
            Self::Any => PossibleValue::new("any").help("All cores"),
        })
    }
}

#[test]
fn a_duration_is_seconds_or_has_units() {
    let seconds = |text: &str| duration(text).ok().map(|duration| duration.as_secs_f64());
    let valid = ["90", "0.5", "150ms", "90s", "5m", "5min", "1h30m", "1h 30m", "1.5h", "2d", "1w"];
    assert_eq!(
        valid.map(seconds),
        [90.0, 0.5, 0.15, 90.0, 300.0, 300.0, 5400.0, 5400.0, 5400.0, 172_800.0, 604_800.0].map(Some)
    );
    assert_eq!(["", "soon", "-5s", "5m ago", "-1", "366d", "1e99"].map(seconds), [None; 7]);
}
