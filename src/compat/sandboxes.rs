//! A sandbox as its pod's `Object`, where the layers now have a `Handle`.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::{
    cli::sandbox::{attend, job::Job, result::RunResult},
    k8s::{connection::Connection, meta::Meta, object::Object, typed::Typed},
    process::signal::Stop,
    sandbox::{claim::Claim, command::Command, copy, exec, find, handle::Handle},
};

/// Set on our copy alone.
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(Clone)]
pub struct SandboxPod(pub Object);

impl SandboxPod {
    fn of(handle: Handle) -> Result<Self> {
        let mut pod = Object::of_kind(&Pod::KIND, json!(handle.pod))?;
        pod.meta.set_annotation(DEFAULT_CONTAINER, &handle.container);
        Ok(Self(pod))
    }

    fn handle(&self) -> Result<Handle> {
        Ok(Handle::new(self.0.read()?, self.0.meta.annotation(DEFAULT_CONTAINER)))
    }

    /// `None` if there is no such Sandbox. One that is still warm is an error.
    pub async fn of_sandbox(cluster: &Connection, namespace: &str, name: &str) -> Result<Option<Self>> {
        find::of_sandbox(cluster, namespace, name).await?.map(Self::of).transpose()
    }

    /// `name` is a claim's, as `sandbox ls` shows it, or a Sandbox's. One that has lost its files is an error.
    pub async fn named(cluster: &Connection, name: &str) -> Result<Self> {
        Self::of(attend::find_kept(cluster, name).await?)
    }

    /// Why the pod no longer runs as it did when it was found.
    pub async fn lost(&self, cluster: &Connection) -> Option<String> {
        self.handle().ok()?.lost(cluster).await.map(|death| death.why)
    }
}

impl Claim<'_> {
    pub async fn take(&self) -> Result<SandboxPod> {
        SandboxPod::of(self.acquire().await?)
    }
}

impl Command {
    pub async fn in_kept(&self, cluster: &Connection, pod: &SandboxPod, stop: &mut Stop) -> Result<u8> {
        Job::of(self).in_kept(cluster, &pod.handle()?, stop, &mut RunResult::default()).await
    }
}

/// Claims a sandbox and releases it afterwards, unless it is to be kept: then `kept` is told its name first.
pub async fn run(
    cluster: &Connection,
    pool: &str,
    command: &Command,
    kept: Option<&dyn Fn(&str)>,
    stop: &mut Stop,
) -> Result<u8> {
    Job::of(command).in_new(cluster, pool, kept, stop, &mut RunResult::default()).await
}

pub async fn capture(cluster: &Connection, pod: &SandboxPod, command: &[&str], stdin: &[u8]) -> Result<(u8, String)> {
    exec::capture(cluster, &pod.handle()?, command, stdin).await
}

pub async fn upload(cluster: &Connection, pod: &SandboxPod, local: &Path, remote: &str) -> Result<()> {
    copy::upload(cluster, &pod.handle()?, local, remote).await
}

/// Returns a note for each entry that was not safe to copy.
pub async fn download(cluster: &Connection, pod: &SandboxPod, remote: &str, local: &Path) -> Result<Vec<String>> {
    copy::download(cluster, &pod.handle()?, remote, local).await
}
