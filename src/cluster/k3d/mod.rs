//! The `k3d` driver: k3s in Docker, by calling `k3d`.

pub mod addons;
pub mod config;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{
    Abilities, Target, abilities, doctor, local::images::Builtin, make_private_folder, state_folder, write_private,
};
use crate::{
    apply::Report,
    finding::{Finding, Reason},
    host::{self, cpus::Efficiency, cpuset::CpuSet, programs, variable},
    object::items,
    progress::Step,
    signal::Stop,
};

/// A cluster as k3d lists it.
pub struct Listed {
    pub name: String,
    running: bool,
    /// It has our label, or the arguments that the shell k3d-gpu gave.
    marked: bool,
    token: String,
}

/// Where the shell k3d-gpu keeps it too.
pub fn kubeconfig_path(name: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join(format!("kubeconfig-{name}")))
}

fn merges_kubeconfig() -> bool {
    variable("K3D_GPU_MERGE_KUBECONFIG").as_deref() == Some("1")
}

fn k3d(arguments: &[&str]) -> Result<Command> {
    let mut command = programs::command("k3d")?;
    command.args(arguments).env("LOG_COLORS", "false").env(config::DOLLAR, "$").stdin(Stdio::null());
    Ok(command)
}

/// Only k3d's errors are passed on: its other output can hold the cluster's token.
fn checked(output: std::process::Output, doing: &str) -> Result<String> {
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = Vec::from_iter(complaint.lines().filter(|line| !line.to_lowercase().contains("token"))).join("\n");
    ensure!(
        output.status.success(),
        "k3d could not {doing}; `k3d-gpu doctor` checks the machine. It said:\n{}",
        programs::last_lines(&complaint, 6)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Fails where k3d or Docker does not answer.
pub fn find(name: &str) -> Result<Option<Listed>> {
    let list = checked(k3d(&["cluster", "list", "-o", "json"])?.output()?, "list its clusters")?;
    // Warnings, such as `WARN[0000] …`, may come before the list.
    let json = Vec::from_iter(list.lines().skip_while(|line| !line.starts_with('['))).join("\n");
    let list: Value =
        serde_json::from_str(&json).context("k3d's list of clusters is not JSON; k3d 5 or newer is needed")?;
    Ok(items(&list).iter().find(|cluster| cluster["name"] == name).map(|cluster| {
        let nodes = items(&cluster["nodes"]);
        let shell_made =
            |node: &Value| config::SHELL_ARGUMENTS.iter().all(|flag| items(&node["Cmd"]).iter().any(|it| it == flag));
        Listed {
            name: name.into(),
            running: cluster["serversRunning"] == cluster["serversCount"]
                && cluster["agentsRunning"] == cluster["agentsCount"],
            marked: nodes.iter().any(|node| node["runtimeLabels"][config::MARK].is_string() || shell_made(node)),
            token: nodes
                .iter()
                .find_map(|node| node["runtimeLabels"]["k3d.cluster.token"].as_str())
                .unwrap_or_default()
                .into(),
        }
    }))
}

impl Listed {
    fn is_ours(&self) -> Result<bool> {
        Ok(self.marked || kubeconfig_path(&self.name)?.exists())
    }
}

pub fn kubeconfig(name: &str) -> Result<String> {
    checked(k3d(&["kubeconfig", "get", name])?.output()?, &format!("give the kubeconfig of {name}"))
}

pub async fn up(target: &Target, efficient: Option<CpuSet>, stop: &mut Stop) -> Result<Report> {
    doctor::require(doctor::k3d_driver())?;
    let (name, listed) = (&target.cluster, find(&target.cluster)?);
    if let Some(listed) = &listed {
        ensure!(
            listed.is_ours()?,
            "k3d cluster {name} was not made by k3d-gpu, so it is left alone; name another with --cluster, or use it as it is with `k3d-gpu sandbox up`"
        );
    }
    let gpus = host::gpus::detect().map_err(|why| {
        anyhow::anyhow!("{why}; repair the driver, or set K3D_GPU_VENDORS=auto,-nvidia to go without")
    })?;
    let nvidia = !gpus.is_empty() || host::vendor_choice("nvidia") == Some(true);
    let limit = format!("{}s", target.timeout.map_or(300, |timeout| timeout.as_secs().max(1)));
    let mut file = tempfile::Builder::new().suffix(".yaml").tempfile()?;
    let (command, state) = match &listed {
        None => {
            let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            file.write_all(config::simple(name, port, nvidia, &limit, variable)?.as_bytes())?;
            (Some((k3d(&["cluster", "create", "--config", &file.path().to_string_lossy()])?, "create")), "is up")
        }
        Some(listed) if listed.running => (None, "is already up"),
        Some(_) => (Some((k3d(&["cluster", "start", name, "--timeout", &limit])?, "start")), "is up again"),
    };
    if let Some((command, verb)) = command {
        let step = Step::start(format!("k3d cluster {verb}"));
        let mut command = tokio::process::Command::from(command);
        tokio::select! {
            output = command.kill_on_drop(true).output() => checked(output?, &format!("{verb} cluster {name}"))?,
            _ = stop.received() => bail!(Finding::new(Reason::Interrupted, "interrupted; `k3d-gpu down` removes what k3d had made")),
        };
        step.done();
    }
    let path = kubeconfig_path(name)?;
    make_private_folder(&state_folder()?)?;
    write_private(&path, kubeconfig(name)?)?;
    if merges_kubeconfig() {
        let mut merge =
            k3d(&["kubeconfig", "merge", name, "--kubeconfig-merge-default", "--kubeconfig-switch-context=false"])?;
        checked(merge.output()?, "merge the kubeconfig")?;
    }
    let detected = if let Efficiency::Cpus(cpus) = host::cpus::of_host() { Some(cpus) } else { None };
    let mut report = addons::install(&target.at(path.clone()).connect()?, nvidia, efficient, detected, stop).await?;
    report.summary =
        report.succeeded().then(|| format!("cluster {name} {state}; its kubeconfig is {}", path.display()));
    Ok(report.with("kubeconfig", path.to_string_lossy()))
}

pub fn down(cluster: &Listed) -> Result<Report> {
    let name = &cluster.name;
    if !cluster.is_ours()? {
        let why = format!(
            "k3d cluster {name} has no mark of k3d-gpu's; if you mean to lose it, run `k3d cluster delete {name}`"
        );
        return Ok(Report {
            kept: vec![Finding::new(Reason::Unmarked, why)],
            ..Report::saying(format!("cluster {name} is kept"))
        });
    }
    let (step, scratch) = (Step::start(format!("removing cluster {name}")), tempfile::tempdir()?);
    let mut delete = k3d(&["cluster", "delete", name])?;
    if !merges_kubeconfig() {
        // k3d rewrites the default kubeconfig on every delete.
        delete.env("KUBECONFIG", scratch.path().join("config"));
    }
    checked(delete.output()?, &format!("delete cluster {name}"))?;
    forget(name)?;
    step.done();
    Ok(Report::saying(format!("cluster {name} is removed")))
}

pub fn forget(name: &str) -> Result<()> {
    let path = kubeconfig_path(name)?;
    if path.exists() {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    } else {
        Ok(())
    }
}

pub fn logs(cluster: &Listed, lines: usize) -> Result<String> {
    let node = format!("k3d-{}-server-0", cluster.name);
    let output = programs::command("docker")?.args(["logs", "--tail", &lines.to_string(), &node]).output()?;
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let log = if cluster.token.is_empty() { log } else { log.replace(&cluster.token, "[token]") };
    ensure!(output.status.success(), "docker could not read the log of {node}: {}", log.trim());
    Ok(log)
}

pub fn import(name: &str, archive: &Path) -> Result<()> {
    let mut import = k3d(&["image", "import", "--cluster", name])?;
    checked(import.arg(std::path::absolute(archive)?).output()?, "import the images").map(drop)
}

pub async fn import_builtin(target: &Target) -> Result<Vec<String>> {
    let (builtin, mut archive) = (Builtin::of_this_binary()?, tempfile::Builder::new().suffix(".tar").tempfile()?);
    builtin.write(&mut archive)?;
    import(&target.cluster, archive.path())?;
    let cluster = Target { kubeconfig: None, context: None, ..target.clone() }.connect()?;
    for node in Abilities::read(&cluster).await?.nodes {
        abilities::record(&cluster, &node, &abilities::image_marks(&builtin)).await?;
    }
    Ok(vec![builtin.controller, builtin.runtime])
}
