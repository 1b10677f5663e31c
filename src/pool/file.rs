//! Reads a pool file. `share/pools.schema.json` describes the same format for editors.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{fields, fields::Verbatim, wanted::WantedPool};
use crate::{
    api,
    k8s::{names::is_dns_label, yaml},
    sys::state::read_text,
};

const MAX_POOLS: usize = 100;
/// A sandbox's name is its pool's and a suffix, and must fit a host name.
const LONGEST_NAME: usize = 50;
const LONGEST_PROJECT: usize = 255;
const SHAPE: &str = "write `pools:`, and below it each pool's name with its fields";

#[derive(Clone)]
pub(crate) struct PoolFile {
    pub(crate) path: PathBuf,
    pub(crate) project: String,
    /// In the order of their names.
    pub(crate) pools: Vec<WantedPool>,
}

#[derive(Deserialize)]
struct VerbatimDocument {
    project: Option<String>,
    pools: Option<BTreeMap<String, Option<Verbatim>>>,
}

pub(crate) fn read(file: &Path) -> Result<PoolFile> {
    let source = file.display().to_string();
    let text = read_text(file)?;
    let stated = stated_pools(&text, &source)?;
    let folder = file.parent().unwrap_or(file);
    let within = |name: &str| format!("{source}: pool {name:.80}");
    for (name, fields) in &stated {
        check_name(name).and_then(|()| fields::check_shape(fields)).with_context(|| within(name))?;
    }
    let documents = yaml::documents_as::<Option<VerbatimDocument>>(&text, &source)?;
    let documents = Vec::from_iter(documents.into_iter().flatten());
    let project = project_of(file, &documents).with_context(|| format!("{source}: project"))?;
    let mut verbatim = BTreeMap::from_iter(documents.into_iter().flat_map(|document| document.pools).flatten());
    let mut pools = Vec::new();
    for (name, mut fields) in stated {
        if let Some(verbatim) = verbatim.remove(&name).flatten() {
            fields = verbatim.restore(fields, &text);
        }
        pools.push(fields::read(&name, &fields, &project, folder).with_context(|| within(&name))?);
    }
    Ok(PoolFile { path: file.into(), project, pools })
}

fn project_of(file: &Path, documents: &[VerbatimDocument]) -> Result<String> {
    let mut stated = documents.iter().filter_map(|document| document.project.as_deref());
    let Some(project) = stated.next() else { return default_project(file) };
    ensure!(stated.all(|other| other == project), "the file names two; keep one");
    let is_name = !project.trim().is_empty() && project.len() <= LONGEST_PROJECT && !project.contains(char::is_control);
    ensure!(is_name, "write a name of one line and at most {LONGEST_PROJECT} bytes");
    Ok(project.into())
}

/// The name of the git work tree that holds the file, or else of its folder. A pipe has the working folder's.
fn default_project(file: &Path) -> Result<String> {
    let is_in_a_folder = file.is_file() && !file.starts_with("/dev/fd") && file != Path::new("/dev/stdin");
    let folder = if is_in_a_folder { Path::new(".").join(file).with_file_name(".") } else { ".".into() };
    let folder = folder.canonicalize().context("cannot tell the file's folder; state the project in the file")?;
    let top = folder.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&folder);
    Ok(top.file_name().unwrap_or(top.as_os_str()).to_string_lossy().into())
}

/// The pools of all documents.
fn stated_pools(text: &str, source: &str) -> Result<Map<String, Value>> {
    let mut all = Map::new();
    for document in yaml::documents_of_text(text, source)? {
        let Value::Object(mut fields) = document else { bail!("{source} is not a pool file; {SHAPE}") };
        fields.retain(|key, _| key != "$schema" && !key.starts_with(fields::EXTENSION));
        let project = fields.remove("project").unwrap_or_default();
        ensure!(
            !project.is_array() && !project.is_object(),
            "{source}: project: write a name, such as checkout-service"
        );
        let pools = fields.remove("pools").unwrap_or_default();
        if let Some(unknown) = fields.keys().next() {
            bail!("{source}: {unknown:.80} is not a field of a pool file; {SHAPE}");
        }
        let pools = match pools {
            Value::Object(pools) => pools,
            Value::Null => continue,
            _ => bail!("{source}: pools is not a map; {SHAPE}"),
        };
        for (name, pool) in pools {
            ensure!(!all.contains_key(&name), "{source}: pool {name:.80} appears twice; remove one");
            all.insert(name, pool);
        }
    }
    ensure!(!all.is_empty(), "{source} holds no pool; {SHAPE}");
    ensure!(all.len() <= MAX_POOLS, "{source} is over the limit of {MAX_POOLS} pools; split it");
    Ok(all)
}

fn check_name(name: &str) -> Result<()> {
    ensure!(
        is_dns_label(name) && name.len() <= LONGEST_NAME,
        "write a name of at most {LONGEST_NAME} lower-case letters, digits and dashes"
    );
    ensure!(
        ![api::CPU_POOL, api::GPU_POOL].contains(&name),
        "that name is for the pool that `sandbox up` makes with no file; choose another"
    );
    Ok(())
}
