//! The words for flags that take one of a few values.

use clap::{ValueEnum, builder::PossibleValue};

use crate::{cluster::driver::Driver, profile::wanted::Cores, report::print::Format};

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

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Text, Self::Json]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Text => PossibleValue::new("text"),
            Self::Json => PossibleValue::new("json"),
        })
    }
}
