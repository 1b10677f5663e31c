//! The tools on offer, and their arguments.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use rmcp::model::Tool;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    api::PROFILE_NAMESPACE,
    k8s::{items, yaml},
};

/// A tool's name with its arguments.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    ListPools {},
    CreateSandbox {
        warmpool: Option<String>,
        sandbox_ready_timeout: Option<f64>,
        shutdown_after_seconds: Option<f64>,
        #[serde(default)]
        labels: BTreeMap<String, String>,
    },
    DeleteSandbox {
        sandbox_claim_name: String,
    },
    GetSandboxStatus {
        sandbox_claim_name: String,
    },
    ExecuteCommand {
        sandbox_claim_name: String,
        command: String,
        timeout: Option<f64>,
    },
    RunCode {
        code: String,
        sandbox_claim_name: Option<String>,
        warmpool: Option<String>,
        timeout: Option<f64>,
    },
    UploadFile {
        sandbox_claim_name: String,
        path: String,
        content: String,
        #[serde(default)]
        binary: bool,
    },
    DownloadFile {
        sandbox_claim_name: String,
        path: String,
        #[serde(default)]
        binary: bool,
    },
    ListFiles {
        sandbox_claim_name: String,
        #[serde(default)]
        path: String,
        max_entries: Option<usize>,
    },
    FileExists {
        sandbox_claim_name: String,
        path: String,
    },
}

pub(super) fn tools() -> Result<Vec<Tool>> {
    let listed = yaml::documents(include_str!("tools.yml"), "the tools")?.pop().unwrap_or_default();
    let namespace = json!({"type": "string", "default": PROFILE_NAMESPACE, "description": "Leave it out"});
    let common = json!({"inputSchema": {"type": "object", "properties": {"namespace": namespace}}});
    let mut tools = Vec::new();
    for mut tool in items(&listed).iter().cloned() {
        json_patch::merge(&mut tool, &common);
        tools.push(serde_json::from_value(tool)?);
    }
    Ok(tools)
}

impl Request {
    pub(super) fn read(tool: &str, mut arguments: Map<String, Value>) -> Result<Self> {
        // Many models send null for what they leave out.
        arguments.retain(|_, value| !value.is_null());
        if arguments.remove("namespace").is_some_and(|namespace| namespace != PROFILE_NAMESPACE) {
            bail!("all pools are in namespace {PROFILE_NAMESPACE}; leave namespace out");
        }
        let call = Value::Object(Map::from_iter([(tool.into(), arguments.into())]));
        serde_json::from_value(call)
            .or_else(|error| bail!("{:.500}; call {tool:.80} again as its schema says", error.to_string()))
    }
}

/// An argument in seconds.
pub(super) fn seconds(name: &str, given: Option<f64>, default: f64, most: f64) -> Result<Duration> {
    let seconds = given.unwrap_or(default);
    ensure!(seconds > 0.0 && seconds <= most, "{name} must be above 0 and at most {most}; call again with such a one");
    Ok(Duration::from_secs_f64(seconds))
}

#[test]
fn each_tool_is_described_and_takes_the_arguments_of_its_schema() {
    let tools = tools().unwrap();
    assert_eq!(tools.len(), 10);
    for tool in tools {
        assert!(tool.description.unwrap().len() > 40 && tool.annotations.unwrap().read_only_hint.is_some());
        let sample = |(name, schema): (&String, &Value)| {
            let of_type = if schema["type"] == "string" { json!("a") } else { json!({}) };
            (name.clone(), schema.get("default").cloned().unwrap_or(of_type))
        };
        let all = Map::from_iter(tool.input_schema["properties"].as_object().unwrap().iter().map(sample));
        for left_out in all.keys() {
            let mut arguments = all.clone();
            arguments[left_out].take();
            let is_required = tool.input_schema.get("required").is_some_and(|it| items(it).contains(&json!(left_out)));
            assert_eq!(Request::read(&tool.name, arguments).is_err(), is_required, "{} {left_out}", tool.name);
        }
    }
}
