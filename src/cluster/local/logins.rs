//! The registry logins of the user who runs `up`, as kubelet reads them. It runs no credential helper itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::process::CommandExt,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use nix::unistd::User;
use serde::Deserialize;
use serde_json::json;

use crate::{
    finding::Reason,
    sys::{child, child::Limit, programs, state::read_text, variables},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DockerConfig {
    #[serde(default)]
    auths: BTreeMap<String, Stored>,
    creds_store: Option<String>,
    #[serde(default)]
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Stored {
    /// `USER:PASSWORD` in base64.
    auth: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// A Docker config that holds each login itself, or `None` if there are none. A cluster is of use without them, so what
/// cannot be read is a warning.
pub(super) fn of_user(warnings: &mut Vec<String>) -> Result<Option<Vec<u8>>> {
    let caller = variables::sudo_caller().and_then(|id| User::from_uid(id).ok()?);
    let home = caller.as_ref().map(|user| user.dir.clone()).or_else(std::env::home_dir);
    let folder = variables::DOCKER_CONFIG.path().or(home.map(|home| home.join(".docker")));
    let Some(file) = folder.map(|folder| folder.join("config.json")).filter(|file| file.is_file()) else {
        return Ok(None);
    };
    // serde's own message could quote a secret.
    let Some(config) = read_text(&file).ok().and_then(|text| serde_json::from_str::<DockerConfig>(&text).ok()) else {
        warnings.push(format!("{} is no Docker config, so the node has no registry login; repair it", file.display()));
        return Ok(None);
    };
    let mut logins = BTreeMap::new();
    for registry in BTreeSet::from_iter(config.auths.keys().chain(config.cred_helpers.keys())) {
        let stored = config.auths.get(registry).and_then(|it| it.auth.clone()).filter(|auth| !auth.is_empty());
        let helper = config.cred_helpers.get(registry).or(config.creds_store.as_ref().filter(|_| stored.is_none()));
        let login = match helper.filter(|name| !name.is_empty()).map(|name| ask(name, registry, caller.as_ref())) {
            None => stored,
            Some(Ok(login)) => Some(login),
            Some(Err(error)) if Reason::of(&error) == Reason::Interrupted => return Err(error),
            Some(Err(error)) => {
                warnings.push(format!("the node has no login to {registry}: {error:#}"));
                None
            }
        };
        logins.extend(login.map(|auth| (registry, json!({"auth": auth}))));
    }
    Ok((!logins.is_empty()).then(|| json!({"auths": logins}).to_string().into_bytes()))
}

/// The user's file chooses the helper, so that runs as the user.
fn ask(helper: &str, registry: &str, caller: Option<&User>) -> Result<String> {
    let name = format!("docker-credential-{helper}");
    let mut command = Command::new(programs::find(&name).with_context(|| format!("{name} is not on PATH"))?);
    if let Some(user) = caller {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).env("HOME", &user.dir);
    }
    let output =
        child::output_fed(command.arg("get"), Limit::Query, |input| Ok(input.write_all(registry.as_bytes())?))?;
    ensure!(output.status.success(), "{name} has none; run `docker login {registry}`");
    let answer: HelperAnswer =
        serde_json::from_slice(&output.stdout).ok().with_context(|| format!("{name} gave none"))?;
    Ok(BASE64_STANDARD.encode(format!("{}:{}", answer.username, answer.secret)))
}
