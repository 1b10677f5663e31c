//! Turns the manifest's CRDs into JSON, which a command reads in a small part of the time that YAML would take.

use std::{error::Error, fs, path::Path};

use serde_json::Value;

const MANIFEST: &str = "share/agent-sandbox.yml";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={MANIFEST}");
    let text = fs::read_to_string(MANIFEST)?;
    let mut crds: Vec<Value> = serde_saphyr::from_str_multiple(&text)?;
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    Ok(fs::write(Path::new(&std::env::var("OUT_DIR")?).join("crds.json"), serde_json::to_vec(&crds)?)?)
}
