//! Reads a pool file. `share/pools.schema.json` describes the same format for editors.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    pool_fields::{self, Verbatim},
    wanted::WantedPool,
};
use crate::{
    api,
    k8s::{names::is_dns_label, yaml},
};

const MOST_POOLS: usize = 100;
/// A sandbox's name is its pool's and a suffix, and must fit a host name.
const LONGEST_NAME: usize = 50;
const SHAPE: &str = "write `pools:`, and below it each pool's name with its fields";

#[derive(Deserialize)]
struct VerbatimDocument {
    pools: Option<BTreeMap<String, Option<Verbatim>>>,
}

/// In the order of their names.
pub(crate) fn read(file: &Path) -> Result<Vec<WantedPool>> {
    let source = file.display().to_string();
    let text = yaml::read_text(file)?;
    let stated = stated_pools(&text, &source)?;
    let folder = file.parent().unwrap_or(file);
    let within = |name: &str| format!("{source}: pool {name:.80}");
    for (name, fields) in &stated {
        check_name(name).and_then(|()| pool_fields::check_shape(fields)).with_context(|| within(name))?;
    }
    let documents = yaml::documents_as::<Option<VerbatimDocument>>(&text, &source)?;
    let mut verbatim = BTreeMap::from_iter(documents.into_iter().flatten().flat_map(|it| it.pools).flatten());
    let mut pools = Vec::new();
    for (name, fields) in &stated {
        let verbatim = verbatim.remove(name).flatten().unwrap_or_default();
        pools.push(pool_fields::read(name, fields, verbatim, folder).with_context(|| within(name))?);
    }
    Ok(pools)
}

/// The pools of all documents.
fn stated_pools(text: &str, source: &str) -> Result<Map<String, Value>> {
    let mut all = Map::new();
    for document in yaml::documents(text, source)? {
        let Value::Object(mut fields) = document else { bail!("{source} is not a pool file; {SHAPE}") };
        fields.remove("$schema");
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
            ensure!(!all.contains_key(&name), "{source}: pool {name:.80} stands twice; keep one");
            all.insert(name, pool);
        }
    }
    ensure!(!all.is_empty(), "{source} holds no pool; {SHAPE}");
    ensure!(all.len() <= MOST_POOLS, "{source} is over the limit of {MOST_POOLS} pools; split it");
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
