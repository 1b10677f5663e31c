//! The fields of one pool in a pool file: their defaults, and what is wrong with a value.

use std::{collections::BTreeMap, ops::RangeInclusive, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;
use serde_json::Value;

use super::{
    container::{LARGEST_FILE, SHELL_VARIABLE},
    network::{CHECK_VARIABLE, PROXY_VARIABLES},
    user,
    volumes::Volume,
    wanted::{Cores, PoolOrigin, WantedModel, WantedNetwork, WantedPool},
};
use crate::{
    api::{abilities::PROCESSES_IN_A_POD, keys},
    daemons::gateway::{
        endpoint::{Api, ModelEndpoint},
        entry::Entry,
    },
    image::{packages, requirements::Requirements},
    k8s::{Quantity, image_reference, items, names, text, yaml::Scalar},
    sys::variables::variable,
};

pub(super) const FIELDS: [&str; 23] = [
    "image",
    "user",
    "workdir",
    "setup",
    "volumes",
    "packages",
    "requirements",
    "replicas",
    "cpu",
    "cpuRequest",
    "memory",
    "disk",
    "processes",
    "cores",
    "gpu",
    "env",
    "shell",
    "runtimeClass",
    "nodeSelector",
    "tolerations",
    "allow",
    "hostPorts",
    "model",
];
const TOLERATION_FIELDS: [&str; 5] = ["key", "operator", "value", "effect", "tolerationSeconds"];
const TOLERATIONS_SHAPE: &str = "write a list such as [{key: example.com/batch, operator: Exists, effect: NoSchedule}]";
pub(super) const OWN_VARIABLES: [&str; 7] = [
    keys::PROFILE_VARIABLE,
    keys::DISK_VARIABLE,
    keys::NETWORK_VARIABLE,
    CHECK_VARIABLE,
    LARGEST_FILE,
    SHELL_VARIABLE,
    "NVIDIA_VISIBLE_DEVICES",
];
/// Fewer would not leave room for the sandbox's own, and the kernel has no more ids.
const PROCESSES: RangeInclusive<u32> = 16..=1 << 22;
/// Each sandbox carries its variables, and the API server takes no object over 1.5 MB.
const MAX_VARIABLE_BYTES: usize = 100_000;
const MAX_VARIABLES: usize = 200;
/// They stand in an annotation, and an object's may have 256 kB in all.
const MAX_ENTRIES: usize = 500;
/// They also stand in one variable, which Linux limits to 128 kB.
const MAX_BYTES: usize = 100_000;
/// Of `nodeSelector`, and of `tolerations`.
const MAX_PLACEMENTS: usize = 50;
/// Its lines stand in an annotation.
const MAX_SETUP_BYTES: usize = 50_000;
const MAX_VOLUMES: usize = 50;
const LONGEST_MODEL_NAME: usize = 256;
const LONGEST_URL: usize = 4096;
/// As in Compose, a key that starts so is ignored. It is a home for YAML's anchors.
pub(super) const EXTENSION: &str = "x-";
const MODEL_FIELDS: [&str; 5] = ["url", "api", "keyFrom", "name", "paths"];
const MODEL_SHAPE: &str = "write a map, such as {url: \"https://api.example.com/v1\", keyFrom: OPENAI_API_KEY}";

/// The fields whose values are text however they look, so that `3.10` is not 3.1.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Verbatim {
    env: Option<BTreeMap<String, Scalar>>,
    node_selector: Option<BTreeMap<String, Scalar>>,
    model: Option<VerbatimModel>,
    tolerations: Option<Vec<VerbatimToleration>>,
}

#[derive(Deserialize)]
struct VerbatimModel {
    name: Option<String>,
}

#[derive(Deserialize)]
struct VerbatimToleration {
    key: Option<String>,
    value: Option<String>,
}

impl Verbatim {
    /// `pool` with these fields as `source` spells them.
    pub(super) fn restore(self, mut pool: Value, source: &str) -> Value {
        for (field, map) in [("env", self.env), ("nodeSelector", self.node_selector)] {
            pool[field] = map.into_iter().flatten().map(|(key, value)| (key, value.as_written(source))).collect();
        }
        if let Some(model) = self.model {
            pool["model"]["name"] = model.name.into();
        }
        for (index, toleration) in self.tolerations.into_iter().flatten().enumerate() {
            pool["tolerations"][index]["key"] = toleration.key.into();
            pool["tolerations"][index]["value"] = toleration.value.into();
        }
        pool
    }
}

/// What must hold before `Verbatim` can be read.
pub(super) fn check_shape(pool: &Value) -> Result<()> {
    ensure!(pool.is_object() || pool.is_null(), "write its fields below its name, such as `replicas: 2`");
    check_fields(pool, &FIELDS)?;
    let is_plain = |value: &Value| !value.is_array() && !value.is_object();
    let is_plain_map = |value: &Value| value.as_object().is_some_and(|map| map.values().all(is_plain));
    for field in ["env", "nodeSelector"] {
        let is_right = is_plain_map(&pool[field]) || pool[field].is_null();
        ensure!(is_right, "{field}: write a map of plain values, such as {{NAME: value}}");
    }
    let model = &pool["model"];
    ensure!(model.is_object() || model.is_null(), "model: {MODEL_SHAPE}");
    ensure!(is_plain(&model["name"]), "model: name: write the model's name");
    let is_list = pool["tolerations"].as_array().is_some_and(|list| list.iter().all(is_plain_map));
    ensure!(is_list || pool["tolerations"].is_null(), "tolerations: {TOLERATIONS_SHAPE}");
    Ok(())
}

fn check_fields(map: &Value, known: &[&str]) -> Result<()> {
    for (field, _) in map.as_object().into_iter().flatten() {
        let is_known = known.contains(&field.as_str()) || field.starts_with(EXTENSION);
        ensure!(is_known, "{field:.80} is not a field; the fields are {}", known.join(", "));
    }
    Ok(())
}

/// `folder` is the pool file's.
pub(super) fn read(name: &str, pool: &Value, project: &str, folder: &Path) -> Result<WantedPool> {
    let cpu = field(pool, "cpu", cores)?.map_or_else(|| cores(&1.into()), Ok)?;
    let base_image = field(pool, "image", image)?;
    let mut wanted = WantedPool {
        name: name.into(),
        origin: PoolOrigin::File(project.into()),
        user: String::new(),
        image: base_image.clone(),
        base_image,
        setup: field(pool, "setup", lines)?.unwrap_or_default(),
        sets_up: None,
        run_as: field(pool, "user", |value| user::parse_user(&text_of(value)))?,
        workdir: field(pool, "workdir", |value| user::parse_workdir(&text_of(value)))?,
        volumes: field(pool, "volumes", |value| volumes(value, folder))?.unwrap_or_default(),
        packages: requirements(pool, folder)?,
        replicas: field(pool, "replicas", |value| count(value, 0..=u16::MAX))?,
        cpu_request: Some(cpu_request(pool, &cpu).context("cpuRequest")?),
        cpu: Some(cpu),
        memory: field(pool, "memory", bytes)?,
        disk: field(pool, "disk", bytes)?,
        processes: Some(field(pool, "processes", |value| count(value, PROCESSES))?.unwrap_or(PROCESSES_IN_A_POD)),
        cores: field(pool, "cores", kind_of_cores)?.unwrap_or_default(),
        gpu: field(pool, "gpu", switch)?.unwrap_or(false),
        env: variables(texts(&pool["env"])).context("env")?,
        shell: field(pool, "shell", switch)?.unwrap_or(true),
        runtime_class: field(pool, "runtimeClass", class)?,
        node_selector: labels(texts(&pool["nodeSelector"])).context("nodeSelector")?,
        tolerations: field(pool, "tolerations", tolerations)?.unwrap_or_default(),
        network: network(pool, project)?,
    };
    let of_sdk = wanted.network.model.as_ref().map(|model| model.endpoint.api.variables());
    for name in wanted.env.keys().map(String::as_str) {
        let is_of_proxy = !wanted.network.is_empty() && PROXY_VARIABLES.contains(&name);
        let is_of_model = of_sdk.as_ref().is_some_and(|sdk| [sdk.url, sdk.key].contains(&name));
        ensure!(!is_of_proxy && !is_of_model, "env: {name}: k3d-gpu points this one at the gateway; remove it");
    }
    // The image of a setup is named once the cluster is known.
    if !wanted.packages.is_empty() && wanted.base_image.is_none() {
        wanted.image = Some(packages::image_name(&wanted.packages).context("packages")?);
    }
    Ok(wanted)
}

/// One alone needs no list.
fn lines(value: &Value) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (index, line) in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().enumerate() {
        let line = line.as_str().map(String::from).or(line.as_bool().map(|word| word.to_string()));
        let line = line.filter(|line| !line.contains('\0'));
        lines.push(
            line.with_context(|| format!("line {}: write a line for the shell, in quotes if it has `: `", index + 1))?,
        );
    }
    lines.retain(|line| !line.trim().is_empty());
    let size: usize = lines.iter().map(|line| line.len() + 3).sum();
    ensure!(size <= MAX_SETUP_BYTES, "it is over the limit of {MAX_SETUP_BYTES} bytes; run a script from a volume");
    Ok(lines)
}

fn volumes(value: &Value, folder: &Path) -> Result<Vec<Volume>> {
    ensure!(items(value).len() <= MAX_VOLUMES, "it is over the limit of {MAX_VOLUMES} entries; shorten it");
    let volumes = list(value, "[\"./data:/data\"]", |entry| Volume::parse(text(entry), folder))?;
    for (index, volume) in volumes.iter().enumerate() {
        ensure!(
            volumes[..index].iter().all(|it| it.path != volume.path),
            "two are mounted at {}; keep one",
            volume.path
        );
    }
    Ok(volumes)
}

fn switch(value: &Value) -> Result<bool> {
    text_of(value).to_lowercase().parse().ok().context("write true or false")
}

fn cores(value: &Value) -> Result<Quantity> {
    Quantity::parse_cpu(&text_of(value)).map_err(|why| anyhow!(why))
}

fn bytes(value: &Value) -> Result<Quantity> {
    Quantity::parse_bytes(&text_of(value)).map_err(|why| anyhow!(why))
}

fn cpu_request(pool: &Value, limit: &Quantity) -> Result<Quantity> {
    if pool["cpuRequest"].is_null() {
        let default = cores(&"100m".into())?;
        return Ok(if default.value < limit.value { default } else { limit.clone() });
    }
    let request = cores(&pool["cpuRequest"])?;
    ensure!(request.value <= limit.value, "it is above the limit of {}; lower it, or raise cpu", limit.text);
    Ok(request)
}

fn kind_of_cores(value: &Value) -> Result<Cores> {
    match value.as_str() {
        Some("efficient") => Ok(Cores::Efficient),
        Some("any") => Ok(Cores::Any),
        _ => bail!("write efficient or any"),
    }
}

fn image(value: &Value) -> Result<String> {
    let reference = value.as_str().filter(|text| image_reference::is_well_formed(text));
    Ok(reference.context("write an image reference such as example.com/team/python:3.13")?.into())
}

fn class(value: &Value) -> Result<String> {
    let name = value.as_str().filter(|text| names::is_dns_name(text));
    Ok(name.context("write the name of a RuntimeClass, such as gvisor")?.into())
}

fn requirements(pool: &Value, folder: &Path) -> Result<Requirements> {
    let mut requirements = Requirements::relative_to(folder);
    field(pool, "packages", |list| {
        const SHAPE: &str = "write a list, such as [pandas, \"matplotlib>=3.9\"]";
        for entry in list.as_array().context(SHAPE)? {
            requirements.add(entry.as_str().context(SHAPE)?)?;
        }
        Ok(())
    })?;
    field(pool, "requirements", |file| {
        let file = file.as_str().context("write the name of a file beside this one, such as requirements.txt")?;
        requirements.add_file(&folder.join(file))
    })?;
    Ok(requirements)
}

fn texts(map: &Value) -> BTreeMap<String, String> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).into())).collect()
}

fn variables(variables: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    ensure!(
        variables.len() <= MAX_VARIABLES,
        "it is over the limit of {MAX_VARIABLES} variables; upload a file instead"
    );
    for (name, value) in &variables {
        ensure!(
            names::is_variable_name(name),
            "{name:.80}: write a name of letters, digits and underscores that starts with no digit"
        );
        ensure!(!OWN_VARIABLES.contains(&name.as_str()), "{name}: k3d-gpu sets this one; remove it");
        ensure!(!value.contains('\0'), "{name}: no variable can hold a NUL; remove it");
        let example =
            if name == "PATH" { ", such as /app/bin:/tmp/.local/bin:/usr/local/bin:/usr/bin:/bin" } else { "" };
        ensure!(
            !expects_expansion(name, value),
            "{name}: a $ is not expanded here, and this value replaces the image's; write all of it out{example}"
        );
    }
    let size: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
    ensure!(size <= MAX_VARIABLE_BYTES, "it is over the limit of {MAX_VARIABLE_BYTES} bytes; upload a file instead");
    Ok(variables)
}

/// Whether it cannot be meant as text: it names itself, or it is a PATH that names any variable.
fn expects_expansion(name: &str, value: &str) -> bool {
    let named = |rest: &str| {
        let mut words = rest.trim_start_matches(['{', '(']).split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        name == "PATH" || words.next() == Some(name)
    };
    value.split('$').skip(1).any(named)
}

fn labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    ensure!(labels.len() <= MAX_PLACEMENTS, "it is over the limit of {MAX_PLACEMENTS} labels; shorten it");
    for (key, value) in &labels {
        ensure!(
            names::is_label_key(key) && names::is_label_value(value),
            "{key:.80}: write a label as `kubectl get nodes --show-labels` shows it, such as {{example.com/disk: ssd}}"
        );
    }
    Ok(labels)
}

fn tolerations(list: &Value) -> Result<Vec<Toleration>> {
    ensure!(items(list).len() <= MAX_PLACEMENTS, "it is over the limit of {MAX_PLACEMENTS} entries; shorten it");
    let of_taint = |value: &Value, is_valid: fn(&str) -> bool| {
        let text = Some(text_of(value)).filter(|text| text.is_empty() || is_valid(text));
        text.context("write it as the node's taint has it, with a name or a value of at most 63 characters")
    };
    let mut tolerations = Vec::new();
    for entry in items(list) {
        check_fields(entry, &TOLERATION_FIELDS)?;
        tolerations.push(Toleration {
            key: field(entry, "key", |key| of_taint(key, names::is_label_key))?,
            operator: field(entry, "operator", |value| one_of(value, &["Equal", "Exists"]))?,
            value: field(entry, "value", |value| of_taint(value, names::is_label_value))?,
            effect: field(entry, "effect", |value| one_of(value, &["NoSchedule", "PreferNoSchedule", "NoExecute"]))?,
            toleration_seconds: field(entry, "tolerationSeconds", |value| count(value, 0..=i64::MAX))?,
        });
    }
    Ok(tolerations)
}

fn one_of(value: &Value, words: &[&str]) -> Result<String> {
    let word = value.as_str().filter(|word| words.contains(word));
    Ok(word.with_context(|| format!("write {}", words.join(" or ")))?.into())
}

fn network(pool: &Value, project: &str) -> Result<WantedNetwork> {
    let port = |value: &Value| count(value, 1..=u16::MAX);
    let network = WantedNetwork {
        allow: field(pool, "allow", |it| list(it, "[example.com, \"*.example.org\"]", entry))?.unwrap_or_default(),
        host_ports: field(pool, "hostPorts", |it| list(it, "[5432]", port))?.unwrap_or_default(),
        model: field(pool, "model", |it| model(it, project))?,
        ..WantedNetwork::default()
    };
    let size = serde_json::to_string(&network.rules())?.len();
    ensure!(size <= MAX_BYTES, "its network is over the limit of {MAX_BYTES} bytes; shorten allow, as with wildcards");
    Ok(network)
}

/// With each item once.
fn list<T: PartialEq>(value: &Value, example: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    let stated = value.as_array().with_context(|| format!("write a list, such as {example}"))?;
    ensure!(stated.len() <= MAX_ENTRIES, "it is over the limit of {MAX_ENTRIES} entries; shorten it");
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
    check_fields(value, &MODEL_FIELDS)?;
    let variables_name = |value: &Value| {
        let name = value.as_str().filter(|name| names::is_variable_name(name));
        Ok(name.context("write the name of the variable that holds the key, and not the key")?.to_owned())
    };
    let models_name = |value: &Value| {
        let name = text_of(value);
        let is_name = !name.contains('\0') && name.len() <= LONGEST_MODEL_NAME;
        ensure!(is_name, "write the model's name, in at most {LONGEST_MODEL_NAME} bytes");
        Ok(name)
    };
    let api = field(value, "api", |name| Api::named(&text_of(name)).context("write openai, anthropic or azure"))?;
    let endpoint_at = |url: &Value| {
        ensure!(
            text_of(url).len() <= LONGEST_URL,
            "it is over the limit of {LONGEST_URL} bytes; write the base URL alone"
        );
        ModelEndpoint::at(&text_of(url))?.with_api(api.unwrap_or_default())
    };
    let mut endpoint = field(value, "url", endpoint_at)?.context(MODEL_SHAPE)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_states_each_limit() {
        let manual =
            std::fs::read_to_string(crate::fixtures::repository().join("docs/reference/pool-file.md")).unwrap();
        for (field, limit) in [
            ("env", MAX_VARIABLES),
            ("env", MAX_VARIABLE_BYTES),
            ("allow", MAX_ENTRIES),
            ("allow", MAX_BYTES),
            ("setup", MAX_SETUP_BYTES),
            ("volumes", MAX_VOLUMES),
            ("nodeSelector", MAX_PLACEMENTS),
            ("tolerations", MAX_PLACEMENTS),
            ("model.name", LONGEST_MODEL_NAME),
            ("model.url", LONGEST_URL),
            ("processes", *PROCESSES.end() as usize),
        ] {
            let mut rows = manual.split_once("## Limits").unwrap().1.lines().map(|row| row.replace(',', ""));
            assert!(
                rows.any(|row| row.contains(&format!("`{field}`")) && row.contains(&format!(" {limit} "))),
                "{field}"
            );
        }
    }
}
