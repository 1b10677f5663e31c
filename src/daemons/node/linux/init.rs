//! The cluster's first process: starts the services, restarts any that ends, and carries API traffic in from the host.

use std::{
    fs,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::{containerd, gateway::HostNamespaces, namespaces, network, services, services::Needs};
use crate::{
    daemons::node::{
        folder::{Folder, connect_inside, record_here},
        layout::{API_PORT, CRASHING, ETCD_PORT, INSIDE, REGISTRY_LOGINS, SERVICES},
        record::Record,
    },
    sys::{gpus, programs, progress::say},
};

/// A service that ends sooner than this has crashed, as against being killed in the course of its life.
const STEADY_AFTER: Duration = Duration::from_secs(10);
const CRASHES_TO_REPORT: u32 = 4;
const LARGEST_LOG: u64 = 32 << 20;
/// A sandbox can make the gateway's log grow quickly.
const BETWEEN_TRIMS: Duration = Duration::from_secs(10);

struct Service {
    name: &'static str,
    needs: Needs,
    program: PathBuf,
    /// Split at white space.
    arguments: String,
    pid: Option<Pid>,
    /// When it started, or when it may start again.
    since: Instant,
    crashes: u32,
}

pub(crate) async fn run() -> Result<()> {
    ensure!(std::process::id() == 1, "only `k3d-gpu up` runs this");
    nix::unistd::setsid()?;
    let mut ended = signal(SignalKind::child())?;
    let mut reload = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut record = record_here()?;
    let host = HostNamespaces::of_this_process()?;
    namespaces::isolate(&record)?;
    network::set_up()?;
    configure(&record)?;
    services::write_configuration()?;
    let mut all: Vec<_> = SERVICES.into_iter().map(|name| Service::new(name, &record)).collect::<Result<_>>()?;
    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;

    let mut logins = fs::read(REGISTRY_LOGINS).ok();
    let mut reached = Needs::Nothing;
    let mut advancing = Box::pin(next_stage(Needs::Nothing));
    loop {
        let mut pause = BETWEEN_TRIMS;
        for waiting in all.iter_mut().filter(|it| it.pid.is_none() && it.is_wanted_by(&record)) {
            if waiting.needs <= reached && waiting.since <= Instant::now() {
                waiting.start(&host, &record)?;
            }
            pause = Duration::from_millis(200);
        }
        tokio::select! {
            next = &mut advancing, if reached != Needs::Api => {
                reached = next?;
                advancing = Box::pin(next_stage(reached));
            }
            // Until then callers wait in the socket's queue, and never see a half-started API.
            Ok((caller, _)) = listener.accept(), if reached == Needs::Api => drop(tokio::spawn(forward_to_api_server(caller))),
            _ = ended.recv() => reap(&mut all)?,
            _ = reload.recv() => {
                record = record_here()?;
                configure(&record)?;
                // kubelet would read them again only after five minutes.
                let earlier = std::mem::replace(&mut logins, fs::read(REGISTRY_LOGINS).ok());
                let is_outdated = |it: &&Service| it.reads_record() || (it.name == "kubelet" && logins != earlier);
                for pid in all.iter().filter(is_outdated).filter_map(|it| it.pid) {
                    kill(pid, Signal::SIGTERM)?;
                }
            }
            _ = terminate.recv() => return Ok(()),
            () = sleep(pause) => {}
        }
        all.iter().for_each(Service::trim_log);
    }
}

fn configure(record: &Record) -> Result<()> {
    network::redirect_pulls(record.online)?;
    containerd::configure(record)
}

async fn next_stage(reached: Needs) -> Result<Needs> {
    let pause = Duration::from_millis(15);
    if reached == Needs::Nothing {
        while TcpStream::connect(("127.0.0.1", ETCD_PORT)).await.is_err() {
            sleep(pause).await;
        }
        return Ok(Needs::Etcd);
    }
    let cluster = connect_inside()?;
    while TcpStream::connect(("127.0.0.1", API_PORT)).await.is_err()
        || cluster.within(STEADY_AFTER).fetch("/readyz").await.is_err()
    {
        sleep(pause).await;
    }
    Ok(Needs::Api)
}

async fn forward_to_api_server(mut caller: TcpStream) -> std::io::Result<()> {
    let mut api = TcpStream::connect(("127.0.0.1", API_PORT)).await?;
    caller.set_nodelay(true)?;
    api.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut caller, &mut api, 1 << 16, 1 << 16).await.map(drop)
}

/// Every orphan in the cluster is this process's to reap.
fn reap(all: &mut [Service]) -> Result<()> {
    loop {
        let status = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) | Err(nix::Error::ECHILD) => return Ok(()),
            Ok(status) => status,
            Err(_) => continue,
        };
        if let Some(ended) = all.iter_mut().find(|it| it.pid == status.pid()) {
            ended.retry(&format!("{status:?}"));
        }
    }
}

impl Service {
    fn new(name: &'static str, record: &Record) -> Result<Self> {
        let is_built_in = ["agent", "gateway"].contains(&name);
        let program = if is_built_in { Some("/proc/1/exe".into()) } else { programs::find(name) };
        let program = program.with_context(|| format!("{name} is not installed"))?;
        let (needs, arguments) = services::command_line(name, &record.node());
        Ok(Self { name, needs, program, arguments, pid: None, since: Instant::now(), crashes: 0 })
    }

    fn is_wanted_by(&self, record: &Record) -> bool {
        self.name != "gateway" || record.online
    }

    /// Whether it must start again when the record changes.
    fn reads_record(&self) -> bool {
        ["containerd", "agent", "gateway"].contains(&self.name)
    }

    fn log(&self) -> PathBuf {
        Folder::at(INSIDE).log(self.name)
    }

    fn start(&mut self, host: &HostNamespaces, record: &Record) -> Result<()> {
        let log = fs::OpenOptions::new().create(true).append(true).open(self.log())?;
        let mut command = Command::new(&self.program);
        command
            .args(self.arguments.split_whitespace())
            .env("TMPDIR", "/run")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        // It runs nvidia-smi, whose library only the user's own LD_LIBRARY_PATH may have led to.
        if self.name == "agent" && record.gpus > 0 {
            let library = gpus::driver_libraries().into_iter().find(|it| it.ends_with("libnvidia-ml.so.1"));
            command.envs(library.as_deref().and_then(Path::parent).map(|folder| ("LD_LIBRARY_PATH", folder)));
        }
        self.since = Instant::now();
        match host.add_host_access(self.name, &mut command, record).and_then(|()| Ok(command.spawn()?)) {
            Ok(child) => self.pid = Some(Pid::from_raw(child.id() as i32)),
            Err(error) => self.retry(&error.to_string()),
        }
        Ok(())
    }

    fn retry(&mut self, cause: &str) {
        say(format!("{} ended ({cause}); starting it again", self.name));
        self.crashes = if self.since.elapsed() < STEADY_AFTER { self.crashes + 1 } else { 0 };
        self.pid = None;
        self.since = Instant::now() + Duration::from_millis(100 << self.crashes.min(6));
        if self.crashes >= CRASHES_TO_REPORT {
            // A full disk must not end the cluster; `up` would time out instead.
            let _ = fs::write(CRASHING, self.name);
        }
    }

    fn trim_log(&self) {
        if self.log().metadata().is_ok_and(|log| log.len() > LARGEST_LOG) {
            let _ = fs::File::create(self.log());
        }
    }
}
