//! A job's network namespace. It reaches out through its sandbox's, so the firewall and the gateway take it for that
//! sandbox, and it cannot call the sandbox itself. Making one costs more than a job does, so it is kept for as long as no
//! packet has left a trace in it.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

use crate::{daemons::node::linux::bundle::Bundle, k8s::text, sys::programs};

/// For the sandbox's namespace. Its own server must not be a place where jobs meet.
const FIREWALL: &str = r#"table inet k3d-gpu-jobs { chain input { type filter hook input priority 0; iifname "job*" reject; }; }
table ip k3d-gpu-jobs { chain out { type nat hook postrouting priority 100; oifname != "job*" ip saddr 169.254.0.0/16 masquerade; }; }"#;
/// containerd may have set these in a pod.
const SETTINGS_OF_POD: &str = "ipv4/ip_unprivileged_port_start ipv4/ping_group_range";
/// A namespace goes some time after its last process, so each link has addresses of its own. Those of clouds' metadata
/// servers lie above these.
const LINKS: u16 = 160 * 64;

pub(super) struct Network {
    sandbox: SandboxNetwork,
    namespace: Namespace,
}

struct SandboxNetwork {
    /// Its first process's folder in `/proc`.
    init: PathBuf,
    has_user_namespace: bool,
    /// The pod's own, which its host name stands for.
    address: Option<String>,
    /// A line for each of `SETTINGS_OF_POD`: its name and its value.
    settings: String,
}

struct Namespace {
    /// It ends with its input, and so with this process.
    holder: Child,
    link: u16,
    /// Before any job.
    counters: Vec<u8>,
}

fn shell_in(process: &Path, script: &str, arguments: &[&str]) -> Result<String> {
    let mut nsenter = programs::command("nsenter")?;
    nsenter.arg(format!("--net={}/ns/net", process.display())).args(["sh", "-ec", script, "sh"]).args(arguments);
    programs::output(&mut nsenter)
}

impl Network {
    pub(super) fn beside(sandbox: &Bundle) -> Result<Self> {
        let init = sandbox.init()?;
        let prepare = r#"nft "$1"; cd /proc/sys/net; echo 1 >ipv4/ip_forward
            for name in $2; do echo "$name $(cat "$name")"; done"#;
        let settings = shell_in(&init, prepare, &[FIREWALL, SETTINGS_OF_POD])?;
        let hosts = sandbox.mounts().iter().find(|mount| mount["destination"] == "/etc/hosts");
        let hosts = hosts.and_then(|mount| fs::read_to_string(text(&mount["source"])).ok()).unwrap_or_default();
        let own = hosts.lines().find(|line| line.split_whitespace().last() == sandbox.variable("HOSTNAME"));
        let sandbox = SandboxNetwork {
            init,
            has_user_namespace: sandbox.has_user_namespace(),
            address: own.and_then(|line| line.split_whitespace().next()).map(String::from),
            settings,
        };
        Ok(Self { namespace: sandbox.new_namespace(fastrand::u16(..LINKS))?, sandbox })
    }

    pub(super) fn path(&self) -> PathBuf {
        self.namespace.process().join("ns/net")
    }

    pub(super) fn renew_if_used(&mut self) -> Result<()> {
        if self.namespace.read_counters() != self.namespace.counters {
            self.namespace = self.sandbox.new_namespace((self.namespace.link + 1) % LINKS)?;
        }
        Ok(())
    }
}

impl SandboxNetwork {
    fn new_namespace(&self, link: u16) -> Result<Namespace> {
        let mut holder = Command::new("nsenter");
        // Only the user namespace that owns it can mount its sysfs.
        holder.args(self.has_user_namespace.then(|| format!("--user={}/ns/user", self.init.display())));
        holder.arg(format!("--net={}/ns/net", self.init.display())).args([
            "unshare",
            "--net",
            "sh",
            "-c",
            "echo; read -r _",
        ]);
        let holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut namespace = Namespace { holder, link, counters: Vec::new() };
        namespace.holder.stdout.take().context("it has no pipe")?.read_exact(&mut [0]).context("unshare failed")?;

        let [router, own] = [1, 2].map(|last| format!("169.254.{}.{}", link / 64, link % 64 * 4 + last));
        // With an IPv6 address, a link sends packets by itself.
        let quiet = if Path::new("/proc/sys/net/ipv6").exists() { "addrgenmode none" } else { "" };
        let outside = format!(
            "link add job{link} type veth peer name eth0 netns {}
             address add {router}/30 dev job{link}
             link set job{link} {quiet}
             link set job{link} up",
            namespace.holder.id()
        );
        let mut inside = format!(
            "address add {own}/30 dev eth0\nlink set eth0 {quiet}\nlink set eth0 up\nlink set lo up\nroute add default via {router}"
        );
        inside.extend(self.address.iter().map(|address| format!("\naddress add {address} dev lo")));
        const BATCH: &str = r#"echo "$1" | ip -batch -"#;
        shell_in(&self.init, BATCH, &[&outside])?;
        let configure = format!(
            r#"{BATCH}; printf %s "$2" | while read -r name value; do echo "$value" >"/proc/sys/net/$name"; done"#
        );
        shell_in(&namespace.process(), &configure, &[&inside, &self.settings])?;
        namespace.counters = namespace.read_counters();
        Ok(namespace)
    }
}

impl Namespace {
    fn process(&self) -> PathBuf {
        format!("/proc/{}", self.holder.id()).into()
    }

    fn read_counters(&self) -> Vec<u8> {
        ["dev", "snmp", "snmp6"]
            .iter()
            .flat_map(|file| fs::read(self.process().join("net").join(file)))
            .flatten()
            .collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes its input first. It can only fail because the holder has ended.
        let _ = self.holder.wait();
    }
}
