//! The fields `allow`, `hostPorts` and `model` of a pool in a pool file.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::{
    field::{count, field, text_of},
    wanted::{WantedModel, WantedNetwork},
};
use crate::{
    gateway::{endpoint::ModelEndpoint, entry::Entry},
    k8s::names,
    process::environment::variable,
};

/// They stand in an annotation, and an object's may have 256 kB in all.
const MOST_ENTRIES: usize = 500;
/// They also stand in one variable, which Linux limits to 128 kB.
const MOST_BYTES: usize = 100_000;
const MODEL_FIELDS: [&str; 4] = ["url", "keyFrom", "name", "paths"];
pub(super) const MODEL_SHAPE: &str =
    "write a map, such as {url: \"https://api.example.com/v1\", keyFrom: OPENAI_API_KEY}";

pub(super) fn read(pool: &Value, project: &str) -> Result<WantedNetwork> {
    let port = |value: &Value| count(value, 1..=u16::MAX);
    let network = WantedNetwork {
        allow: field(pool, "allow", |it| list(it, "[example.com, \"*.example.org\"]", entry))?.unwrap_or_default(),
        host_ports: field(pool, "hostPorts", |it| list(it, "[5432]", port))?.unwrap_or_default(),
        model: field(pool, "model", |it| model(it, project))?,
        ..WantedNetwork::default()
    };
    let size = serde_json::to_string(&network.rules())?.len();
    ensure!(
        size <= MOST_BYTES,
        "its network is over the limit of {MOST_BYTES} bytes; shorten allow, as with wildcards"
    );
    Ok(network)
}

/// With each item once.
fn list<T: PartialEq>(value: &Value, example: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    let stated = value.as_array().with_context(|| format!("write a list, such as {example}"))?;
    ensure!(stated.len() <= MOST_ENTRIES, "it is over the limit of {MOST_ENTRIES} entries; shorten it");
    let mut items = Vec::new();
    for (index, value) in stated.iter().enumerate() {
        // By its place, since a URL may hold a login.
        let item = read(value).with_context(|| format!("entry {}", index + 1))?;
        if !items.contains(&item) {
            items.push(item);
        }
    }
    Ok(items)
}

fn entry(value: &Value) -> Result<Entry> {
    Entry::try_from(value.as_str().unwrap_or_default().trim().to_owned()).map_err(|why| anyhow!(why))
}

fn path(value: &Value) -> Result<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._~:@-".contains(letter);
    let is_path = |path: &&str| {
        path.starts_with('/') && path.chars().all(is_plain) && !path.contains("/.") && !path.contains("//")
    };
    Ok(value.as_str().filter(is_path).context("write a path below the URL, such as /files, with no wildcard")?.into())
}

fn model(value: &Value, project: &str) -> Result<WantedModel> {
    if let Some(unknown) =
        value.as_object().context(MODEL_SHAPE)?.keys().find(|it| !MODEL_FIELDS.contains(&it.as_str()))
    {
        bail!("{unknown:.80} is not a field; the fields are {}", MODEL_FIELDS.join(", "));
    }
    let variables_name = |value: &Value| {
        let name = value.as_str().filter(|name| names::is_variable_name(name));
        Ok(name.context("write the name of the variable that holds the key, and not the key")?.to_owned())
    };
    let models_name = |value: &Value| {
        let name = text_of(value);
        ensure!(!name.contains('\0'), "write the model's name");
        Ok(name)
    };
    let mut endpoint = field(value, "url", |url| ModelEndpoint::at(&text_of(url)))?.context(MODEL_SHAPE)?;
    endpoint.name = field(value, "name", models_name)?;
    endpoint.owner = project.into();
    Ok(WantedModel {
        endpoint,
        key_from: field(value, "keyFrom", variables_name)?,
        paths: field(value, "paths", |it| list(it, "[/files]", path))?.unwrap_or_default(),
    })
}

/// Apart from `read`, since only `up` needs the key.
pub(super) fn read_key(model: &mut WantedModel) -> Result<()> {
    let Some(name) = &model.key_from else { return Ok(()) };
    // What is not spelt like a variable may be the key itself.
    let shown = if name.contains(char::is_lowercase) { "that variable" } else { name };
    let key = variable(name).with_context(|| format!("{shown} is not set; export it, with the key as its value"))?;
    model.endpoint = model.endpoint.clone().with_key(&key).with_context(|| format!("{shown} does not hold a key"))?;
    Ok(())
}
