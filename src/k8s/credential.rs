//! A kubeconfig's credential plugin. kube would run it for each client and each layer of one, and it may prompt a person.

use std::{
    collections::HashMap,
    io::IsTerminal,
    process::{Command, Stdio},
    sync::{LazyLock, Mutex, PoisonError},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use super::yaml;
use crate::{
    finding::Finding,
    process::child::{self, Limit},
};

/// A failure is remembered for this long. So is a credential that our clock shows as expired on arrival.
const BETWEEN_RUNS: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Credential {
    pub(crate) token: Option<String>,
    pub(crate) client_certificate_data: Option<String>,
    pub(crate) client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

struct Answer {
    credential: Result<Credential, Finding>,
    good_until: Timestamp,
}

/// The plugin's last answer, or a new one if that has expired. It blocks while the plugin runs.
pub(crate) fn of(plugin: &ExecConfig) -> Result<Credential> {
    static ANSWERS: LazyLock<Mutex<HashMap<String, Answer>>> = LazyLock::new(Mutex::default);
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = json!([plugin, plugin.cluster]).to_string();
    if let Some(answer) = answers.get(&key).filter(|answer| Timestamp::now() < answer.good_until) {
        return Ok(answer.credential.clone()?);
    }
    let credential = run(plugin).map_err(Finding::from);
    answers.insert(key, Answer { good_until: good_until(&credential), credential: credential.clone() });
    Ok(credential?)
}

fn good_until(credential: &Result<Credential, Finding>) -> Timestamp {
    let now = Timestamp::now();
    let soon = now + BETWEEN_RUNS;
    let Ok(credential) = credential else { return soon };
    match credential.expiration_timestamp.as_ref().and_then(|time| time.parse::<Timestamp>().ok()) {
        None => Timestamp::MAX,
        Some(expiry) if expiry <= now => soon,
        // The server's clock may be ahead.
        Some(expiry) => expiry - (expiry.duration_since(now) / 10).min(BETWEEN_RUNS),
    }
}

/// No error repeats its arguments or its output, which may hold a secret.
fn run(plugin: &ExecConfig) -> Result<Credential> {
    let program = plugin.command.as_deref().context("the kubeconfig's credential plugin has no command")?;
    let name = format!("the credential plugin {program}");
    // Any other stdin is a sandbox command's.
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let needs_terminal = plugin.interactive_mode == Some(ExecInteractiveMode::Always);
    ensure!(is_interactive || !needs_terminal, "{name} needs a terminal on stdin; use a login that does not prompt");

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    command.envs(plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))));
    let mut spec = json!({"interactive": is_interactive});
    json_patch::merge(&mut spec, &json!({"cluster": plugin.cluster}));
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });

    let output = match child::output_prompting(&mut command, &name, Limit::Work) {
        Err(error) if !child::was_cut_short(&error) => {
            bail!("{error:#}; {}", plugin.install_hint.as_deref().unwrap_or("install it, or correct the kubeconfig"))
        }
        outcome => outcome?,
    };
    if !output.status.success() {
        bail!("{name} failed ({}); log in to the cluster, and run the command again", output.status);
    }
    read(&output.stdout).ok_or_else(|| anyhow!("{name} printed no token or certificate; run it by hand to see why"))
}

fn read(answer: &[u8]) -> Option<Credential> {
    let documents = yaml::documents(&String::from_utf8_lossy(answer), "").ok()?;
    let mut credential = Credential::deserialize(&documents.first()?["status"]).ok()?;
    for field in [&mut credential.token, &mut credential.client_certificate_data, &mut credential.client_key_data] {
        field.take_if(|text| text.is_empty());
    }
    let has_certificate = credential.client_certificate_data.is_some() && credential.client_key_data.is_some();
    (credential.token.is_some() || has_certificate).then_some(credential)
}
