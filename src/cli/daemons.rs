//! The hidden commands under which this binary runs inside a cluster.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use nix::sys::resource::{Resource, setrlimit};

use super::{controller, invocation::block_on, values};
use crate::{
    daemons::runtime::{init::supervise, server, shared::Settings},
    pool::network::CHECK_VARIABLE,
    sys::signal::Stop,
};

/// The HTTP server inside a sandbox
#[derive(Parser)]
#[command(name = "k3d-gpu runtime")]
struct Runtime {
    #[arg(long, default_value = "0.0.0.0:8888")]
    listen: SocketAddr,
    /// The working directory, and the root of all file requests
    #[arg(long, env = "SANDBOX_BASE_DIR", default_value = "/app")]
    root: PathBuf,
    /// For a command that sets none
    #[arg(long, env = "SANDBOX_EXEC_TIMEOUT_SECONDS", default_value = "300", value_parser = values::timeout)]
    time_limit: Duration,
    /// In bytes
    #[arg(long, env = "SANDBOX_MAX_UPLOAD_BYTES", default_value_t = 1 << 30)]
    upload_limit: usize,
    /// The largest file that a command may write, in bytes
    #[arg(long, env = "SANDBOX_MAX_FILE_BYTES")]
    file_limit: Option<u64>,
    /// Run each command's string with this shell
    #[arg(long, env = "SANDBOX_SHELL")]
    shell: Option<PathBuf>,
    /// Do not serve if the API server can be reached
    #[arg(long, env = CHECK_VARIABLE)]
    check_network: bool,
}

impl Runtime {
    fn serve(self) -> Result<()> {
        let Self { listen, root, time_limit, upload_limit, file_limit, shell, check_network } = self;
        if check_network {
            server::check_confinement()?;
        }
        if let Some(bytes) = file_limit {
            setrlimit(Resource::RLIMIT_FSIZE, bytes, bytes).context("cannot limit the size of files")?;
        }
        let settings = Settings { listen, root, shell, time_limit, upload_limit, disk_limit: file_limit };
        block_on(async { server::serve(settings, &mut Stop::catch()?).await })
    }
}

/// `None` if the arguments name no hidden command.
pub(super) fn run(arguments: &[OsString]) -> Option<Result<u8>> {
    let word = |index: usize| arguments.get(index).and_then(|word| word.to_str());
    let outcome = match (word(1)?, word(2)) {
        ("runtime", _) if std::process::id() == 1 => return Some(block_on(supervise())),
        ("runtime", _) => Runtime::parse_from(&arguments[1..]).serve(),
        ("controller", _) => block_on(controller::run(&arguments[2..])),
        ("router", None) => block_on(super::router::run()),
        #[cfg(target_os = "linux")]
        ("gateway", _) => block_on(super::gateway::run(&arguments[1..])),
        #[cfg(target_os = "linux")]
        ("local", Some(job)) => of_local_cluster(job, &arguments[3..])?,
        _ => return None,
    };
    Some(outcome.map(|()| 0))
}

#[cfg(target_os = "linux")]
fn of_local_cluster(job: &str, arguments: &[OsString]) -> Option<Result<()>> {
    use crate::daemons::node::{
        cgroups::groups,
        linux::{agent, create, exec, gateway, init, namespaces, network},
    };
    Some(match job {
        "controllers" => {
            groups::offered().and_then(|controllers| Ok(serde_json::to_writer(std::io::stdout(), &controllers)?))
        }
        "launch" => namespaces::launch(),
        "init" => block_on(init::run()),
        "agent" => block_on(agent::run()),
        "gateway" => gateway::enter_host(arguments).and_then(block_on),
        "cni" => block_on(network::run_cni_plugin())
            .and_then(|result| Ok(serde_json::to_writer(std::io::stdout(), &result)?)),
        "create" => block_on(create::run(arguments)),
        "exec" => exec::start(arguments),
        "gpu-exec" => exec::add_gpu_variables(arguments),
        "serve" => block_on(exec::serve(arguments)),
        _ => return None,
    })
}
