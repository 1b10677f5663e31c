//! Kubernetes quantities, such as `500m` and `2Gi`.

use std::str::FromStr;

use anyhow::Result;

#[derive(Clone, Debug)]
pub(crate) struct Quantity {
    pub(crate) text: String,
    pub(crate) value: f64,
}

/// No container starts in less.
const FEWEST_BYTES: f64 = (1 << 20) as f64;

/// The number, and what follows it.
fn split(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// The value of a quantity, or zero if there is none.
pub(crate) fn amount(text: Option<&str>) -> f64 {
    text.and_then(|text| text.parse::<Quantity>().ok()).map_or(0.0, |quantity| quantity.value)
}

impl Quantity {
    /// For an amount of memory or disk, where `m` would be thousandths of a byte.
    pub(crate) fn of_bytes(self) -> Result<Self, String> {
        match split(&self.text) {
            (number, "m") => Err(format!("m means thousandths of a byte; write {number}Mi")),
            (number, "") if self.value < FEWEST_BYTES => {
                Err(format!("that is in bytes; write {number}Mi or {number}Gi"))
            }
            _ if self.value < FEWEST_BYTES => Err("that is too little; write an amount such as 512Mi".into()),
            _ => Ok(self),
        }
    }

    pub(crate) fn of_cpu(self) -> Result<Self, String> {
        match split(&self.text) {
            (_, "" | "m") => Ok(self),
            (number, "M" | "Mi") => Err(format!("CPU is counted in cores; write {number}m for thousandths of one")),
            _ => Err("CPU is counted in cores; write an amount such as 1 or 500m".into()),
        }
    }

    /// Also knows how Docker and others spell an amount, and gives Kubernetes' spelling.
    pub(crate) fn parse_bytes(text: &str) -> Result<Self, String> {
        if let Ok(quantity) = text.parse::<Self>() {
            return quantity.of_bytes();
        }
        let (number, suffix) = split(text);
        let unit = suffix.trim().to_uppercase();
        let meant = format!("{number}{}i", unit.trim_end_matches('B').trim_end_matches('I'));
        match meant.parse::<Self>() {
            Ok(_) => Err(format!("Kubernetes has no such unit; write {meant}")),
            Err(_) => Err("write an amount above zero, such as 512Mi or 2Gi".into()),
        }
    }

    pub(crate) fn parse_cpu(text: &str) -> Result<Self, String> {
        text.parse::<Self>().map_err(|_| "write a number of cores above zero, such as 2 or 500m".to_owned())?.of_cpu()
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, suffix) = split(text);
        let power = |units: [&str; 4], base: f64| {
            units.iter().position(|unit| *unit == suffix).map(|index| base.powi(index as i32 + 1))
        };
        let scale = match suffix {
            "" => Some(1.0),
            "m" => Some(0.001),
            _ => power(["k", "M", "G", "T"], 1000.0).or(power(["Ki", "Mi", "Gi", "Ti"], 1024.0)),
        };
        match number.parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale) {
            Some(value) if (0.001..1e18).contains(&value) => Ok(Self { text: text.into(), value }),
            _ => Err("write an amount above zero, such as 2, 500m or 512Mi".into()),
        }
    }
}

#[test]
fn reads_what_kubernetes_reads() {
    let value = |text: &str| text.parse::<Quantity>().ok().map(|quantity| quantity.value);
    assert_eq!(["500m", "1.5", "2Ki", "1G"].map(value), [0.5, 1.5, 2048.0, 1e9].map(Some));
    assert_eq!(["", "0", "-1", "1GB", "Mi", "1.2.3", "1 Gi"].map(value), [None; 7]);
}
