//! What a program asks of a new sandbox, held against what its pool gives. Pure.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    refusal::{invalid, unsupported},
    sandbox::check_variables,
};
use crate::{k8s::amount, pool::description::ListedPool};

pub(super) const MIB: f64 = (1 << 20) as f64;
/// Every sandbox is secure, and one that is never paused need not be resumed.
const HOLD_ANYWAY: [&str; 4] = ["secure", "autoResume", "autoPauseMemory", "pausedRetentionSeconds"];
/// The same in `network`: a port-forward reaches the sandbox's loopback.
const HOLD_IN_NETWORK: [&str; 2] = ["allowPublicTraffic", "exposeLocalhostPorts"];
pub(super) const NETWORK_WAY: &str = "a pool's `allow` in its pool file says what its sandboxes reach";
pub(super) const VOLUMES_WAY: &str = "give the pool `volumes` in its pool file";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Options {
    #[serde(rename = "templateID")]
    pub(super) template: String,
    pub(super) timeout: Option<u32>,
    pub(super) metadata: Option<BTreeMap<String, String>>,
    pub(super) env_vars: Option<BTreeMap<String, String>>,
    /// E2B would keep it past its timeout, paused. Here it goes on running.
    pub(super) auto_pause: Option<bool>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Map<String, Value>>,
    cpu_count: Option<f64>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<f64>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

fn asks_for_something(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}

impl Options {
    /// Whether its ports answer only to its token.
    pub(super) fn has_private_ports(&self) -> bool {
        self.network.as_ref().and_then(|network| network.get("allowPublicTraffic")) == Some(&Value::Bool(false))
    }

    /// Refuses whatever would not hold. `allow_internet_access=True` is no request, as SDKs send it unasked.
    pub(super) fn check(&self, pool: &ListedPool) -> Result<()> {
        self.env_vars.iter().try_for_each(check_variables)?;
        self.check_network(pool)?;
        let ListedPool { name, description, .. } = pool;
        let too_small = |field: &str, limit: &Option<String>, wanted: f64| {
            let limit = limit.as_deref().filter(|limit| amount(Some(limit)) < wanted)?;
            Some(invalid(format!("pool {name} gives a sandbox only {field} {limit}; raise `{field}` in its pool file")))
        };
        let of_cpu = too_small("cpu", &description.cpu, self.cpu_count.unwrap_or(0.0));
        if let Some(refusal) = of_cpu.or(too_small("memory", &description.memory, self.memory_mb.unwrap_or(0.0) * MIB))
        {
            bail!(refusal);
        }
        let unknown =
            self.others.iter().find(|(key, value)| !HOLD_ANYWAY.contains(&key.as_str()) && asks_for_something(value));
        match unknown.map(|(key, _)| key.as_str()) {
            None => Ok(()),
            Some("volumeMounts") => bail!(unsupported("mount E2B's volumes", VOLUMES_WAY)),
            Some("mcp") => bail!(unsupported("run E2B's MCP gateway", "start your MCP servers as commands")),
            Some("iam") => {
                bail!(unsupported("issue workload tokens", "a pool's `model` adds an API key outside the sandbox"))
            }
            Some(key) => bail!(unsupported(&format!("honour the option {key:.80}"), "leave it out")),
        }
    }

    fn check_network(&self, pool: &ListedPool) -> Result<()> {
        let rules = self
            .network
            .iter()
            .flatten()
            .filter(|(key, value)| !HOLD_IN_NETWORK.contains(&key.as_str()) && asks_for_something(value));
        let (denials, others): (Vec<_>, Vec<_>) = rules.map(|(key, _)| key).partition(|key| *key == "denyOut");
        if let Some(key) = others.first() {
            bail!(unsupported(&format!("set {key:.80} for one sandbox"), NETWORK_WAY));
        }
        let is_narrowed = self.allow_internet_access == Some(false) || !denials.is_empty();
        let what = format!("narrow the network of pool {} ({}) for one sandbox", pool.name, pool.description.network);
        ensure!(
            !is_narrowed || pool.description.network == "none",
            unsupported(&what, "name a pool with no `allow` as the template")
        );
        Ok(())
    }
}

#[test]
fn an_option_holds_or_is_refused() {
    use serde_json::json;
    let check = |network: &str, options: Value| {
        let mut pool = ListedPool::default();
        pool.description.network = network.into();
        (pool.description.cpu, pool.description.memory) = (Some("2".into()), Some("1Gi".into()));
        serde_json::from_value::<Options>(options).unwrap().check(&pool).map_err(|error| error.to_string())
    };
    let unasked =
        json!({"secure": true, "allow_internet_access": true, "autoPause": true, "autoResume": {"enabled": false}});
    for (network, options, refusal) in [
        ("none", unasked, None),
        ("none", json!({"allow_internet_access": false, "network": {"denyOut": ["0.0.0.0/0"], "allowOut": []}}), None),
        (
            "public",
            json!({"network": {"allowPublicTraffic": false}, "cpuCount": 2, "memoryMB": 1024, "mcp": null}),
            None,
        ),
        ("public", json!({"allow_internet_access": false}), Some("narrow")),
        ("example.com", json!({"network": {"denyOut": ["192.0.2.1"]}}), Some("narrow")),
        ("none", json!({"network": {"allowOut": ["example.com"]}}), Some("`allow`")),
        ("none", json!({"cpuCount": 3}), Some("`cpu`")),
        ("none", json!({"memoryMB": 1025}), Some("`memory`")),
        ("none", json!({"volumeMounts": [{"name": "a"}]}), Some("`volumes`")),
        ("none", json!({"newer": 1}), Some("newer")),
        ("none", json!({"envVars": {"a b": "c"}}), Some("variable a b")),
    ] {
        let said = check(network, options.clone()).err();
        assert_eq!(said.is_some(), refusal.is_some(), "{options}: {said:?}");
        assert!(said.iter().zip(refusal).all(|(said, part)| said.contains(part)), "{said:?}");
    }
}
