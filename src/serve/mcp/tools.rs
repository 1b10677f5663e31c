//! The tools on offer, and their arguments.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use rmcp::model::Tool;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    api::PROFILE_NAMESPACE,
    k8s::{items, text, yaml},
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
        #[serde(default)]
        offset: u64,
        max_bytes: Option<usize>,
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
    pub(super) fn read(tool: &Tool, mut arguments: Map<String, Value>) -> Result<Self> {
        for (name, value) in &mut arguments {
            *value = converted(value.take(), text(&tool.input_schema["properties"][name]["type"]));
        }
        let tool = &*tool.name;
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

/// Clients and models send `30` as `"30"` or `30.0`, and `true` as `"True"` or `1`. What makes no sense as its type stays.
fn converted(value: Value, wanted: &str) -> Value {
    let spelling = match &value {
        Value::Object(map) if wanted == "object" => {
            return map.iter().map(|(key, value)| (key.clone(), converted(value.clone(), "string"))).collect();
        }
        Value::String(text) if wanted != "string" => text.trim().to_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return value,
    };
    match (wanted, spelling.to_lowercase().as_str(), spelling.parse::<f64>()) {
        ("string", ..) => spelling.into(),
        (_, "" | "null" | "none", _) => Value::Null,
        ("boolean", "true" | "yes" | "1" | "1.0", _) => true.into(),
        ("boolean", "false" | "no" | "0" | "0.0", _) => false.into(),
        ("integer", _, Ok(number)) if number.fract() == 0.0 => (number as i64).into(),
        ("number", _, Ok(number)) if number.is_finite() => number.into(),
        ("object", ..) => {
            serde_json::from_str::<Map<_, _>>(&spelling).map_or(value, |map| converted(map.into(), wanted))
        }
        _ => value,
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
        assert!(
            tool.description.as_ref().unwrap().len() > 40
                && tool.annotations.as_ref().unwrap().read_only_hint.is_some()
        );
        // Gemini refuses a schema with any other.
        let is_known = |key: &String| ["type", "description", "default", "minimum", "maximum"].contains(&key.as_str());
        let mut schemas = tool.input_schema["properties"].as_object().unwrap().values();
        assert!(schemas.all(|schema| schema.as_object().unwrap().keys().all(is_known)), "{}", tool.name);
        let sample = |(name, schema): (&String, &Value)| {
            let of_type = if schema["type"] == "string" { json!("a") } else { json!({}) };
            (name.clone(), schema.get("default").cloned().unwrap_or(of_type))
        };
        let all = Map::from_iter(tool.input_schema["properties"].as_object().unwrap().iter().map(sample));
        for left_out in all.keys() {
            let mut arguments = all.clone();
            arguments[left_out].take();
            let is_required = tool.input_schema.get("required").is_some_and(|it| items(it).contains(&json!(left_out)));
            assert_eq!(Request::read(&tool, arguments).is_err(), is_required, "{} {left_out}", tool.name);
        }
    }
}

#[test]
fn a_number_or_a_boolean_is_taken_in_any_form() {
    for (wanted, sent, expected) in [
        ("number", json!(" 30 "), json!(30.0)),
        ("number", json!(""), json!(null)),
        ("number", json!("inf"), json!("inf")),
        ("integer", json!(1000.0), json!(1000)),
        ("integer", json!("1e3"), json!(1000)),
        ("integer", json!(1.5), json!(1.5)),
        ("boolean", json!("True"), json!(true)),
        ("boolean", json!(0), json!(false)),
        ("boolean", json!("maybe"), json!("maybe")),
        ("string", json!(42), json!("42")),
        ("string", json!(" null "), json!(" null ")),
        ("object", json!(r#"{"a": 1}"#), json!({"a": "1"})),
    ] {
        assert_eq!(converted(sent.clone(), wanted), expected, "{sent}");
    }
}
