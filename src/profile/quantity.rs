//! Kubernetes quantities, such as `500m` and `2Gi`.

use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Quantity {
    pub text: String,
    pub value: f64,
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let power = |units: [&str; 4], base: f64| {
            units.iter().position(|unit| *unit == suffix).map(|index| base.powi(index as i32 + 1))
        };
        let scale = match suffix {
            "" => Some(1.0),
            "m" => Some(0.001),
            _ => power(["k", "M", "G", "T"], 1000.0).or(power(["Ki", "Mi", "Gi", "Ti"], 1024.0)),
        };
        let value = number
            .parse::<f64>()
            .ok()
            .zip(scale)
            .map(|(number, scale)| number * scale)
            .filter(|value| (0.001..1e18).contains(value));
        value
            .map(|value| Self { text: text.into(), value })
            .ok_or_else(|| "write an amount above zero, such as 2, 500m or 512Mi".into())
    }
}

#[test]
fn reads_what_kubernetes_reads() {
    let value = |text: &str| text.parse::<Quantity>().ok().map(|quantity| quantity.value);
    assert_eq!(["500m", "1.5", "2Ki", "1G"].map(value), [0.5, 1.5, 2048.0, 1e9].map(Some));
    assert_eq!(["", "0", "-1", "1GB", "Mi", "1.2.3", "1 Gi"].map(value), [None; 7]);
}
