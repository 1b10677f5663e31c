//! The node's part in an exec. The script that containerd runs in runc's place calls this.

use std::{ffi::OsString, fs, io::Write, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{
    bundle::{Arguments, Bundle},
    gpus, jobs, snapshots,
};
use crate::{
    daemons::node::requests::{DONE, Request},
    k8s::text,
};

/// containerd gives a command the variables that it gave the container, and not those that `create` has changed.
pub(crate) fn add_gpu_variables(arguments: &[OsString]) -> Result<()> {
    let arguments = Arguments(arguments);
    let adding = || {
        let container = Bundle::read(arguments.path("--pid-file")?.with_file_name(""))?;
        let file = arguments.path("--process")?;
        let mut process = serde_json::from_slice(&fs::read(&file)?)?;
        for name in [gpus::VISIBLE_DEVICES, gpus::LIBRARY_PATH] {
            container
                .variable(name)
                .into_iter()
                .for_each(|value| gpus::change_variable(&mut process, name, |_| value.into()));
        }
        Ok(fs::write(file, process.to_string())?)
    };
    arguments.log(adding())
}

/// For an exec of `requests::PROGRAM`. Does as `runc exec --detach` does: leaves a process with the exec's streams for the shim to wait for. `arguments` are
/// the handler's script, and then runc's.
pub(crate) fn start(arguments: &[OsString]) -> Result<()> {
    let runtime = arguments.first().context("only containerd runs this")?;
    let arguments = Arguments(arguments);
    let starting = || {
        let process: Value = serde_json::from_slice(&fs::read(arguments.path("--process")?)?)?;
        let pid_file = arguments.path("--pid-file")?;
        let mut server = Command::new("/proc/1/exe");
        server.args(["local", "serve"]).arg(runtime).arg(pid_file.with_file_name("")).arg(text(&process["args"][1]));
        Ok(fs::write(pid_file, server.current_dir("/").process_group(0).spawn()?.id().to_string())?)
    };
    arguments.log(starting())
}

pub(crate) async fn serve(arguments: &[OsString]) -> Result<()> {
    let [runtime, bundle, request] = arguments else { bail!("only `local exec` runs this") };
    let sandbox = Bundle::read(bundle.into())?;
    let request = serde_json::from_slice(request.as_encoded_bytes());
    match request.context("the node is of another version; restart it with `k3d-gpu stop` and `k3d-gpu up`")? {
        Request::Save { snapshot, life } => snapshots::save(&sandbox, &snapshot, life)?,
        Request::Restore { snapshot } => snapshots::restore(&sandbox, &snapshot)?,
        Request::Delete { snapshot } => snapshots::delete(&snapshot)?,
        Request::RunJobs { snapshot } => return jobs::serve(sandbox, runtime.into(), snapshot.as_deref()).await,
    }
    Ok(std::io::stdout().write_all(DONE.as_bytes())?)
}
