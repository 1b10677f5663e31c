//! Turns the manifest's CRDs into JSON, which a command reads in a small part of the time that YAML would take.

#[allow(dead_code)]
#[path = "src/yaml.rs"]
mod yaml;

const MANIFEST: &str = "share/agent-sandbox.yml";

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed={MANIFEST}");
    let mut crds = yaml::documents(&yaml::read_text(MANIFEST.as_ref())?, MANIFEST)?;
    crds.retain(|object| object["kind"] == "CustomResourceDefinition");
    Ok(std::fs::write(std::path::Path::new(&std::env::var("OUT_DIR")?).join("crds.json"), serde_json::to_vec(&crds)?)?)
}
