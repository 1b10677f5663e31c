//! A machine of a test's own, for clusters that are online: a network with no route out, whose "internet" is one address.

use std::{fs, path::PathBuf};

use nix::sched::{CloneFlags, unshare};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

pub const PUBLIC: &str = "203.0.113.10";
const NAMES: [&str; 5] =
    ["files.example.com", "packages.example.com", "other.example.com", "llm.example.com", "registry.example.com"];

/// Runs a test in a thread that has such a machine, as have the programs that it starts. `Cluster::api` cannot be used.
pub fn on_own_machine(test: impl FnOnce(&Cluster) + Send) {
    // Its threads must be the first machine's.
    runtime();
    let body = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
        let cluster = Cluster::planned();
        cluster.write("hosts", format!("127.0.0.1 localhost\n{PUBLIC} {}\n", NAMES.join(" ")));
        let set_up = format!(
            "mount --make-rprivate / && mount --bind hosts /etc/hosts && ip link set lo up && ip address add {PUBLIC}/32 dev lo"
        );
        run(cluster.tool("sh", "-c").arg(set_up)).ok();
        certify(&cluster);
        test(&cluster);
    };
    std::thread::scope(|scope| scope.spawn(body).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Writes `ca.crt`, and `site.crt` and `site.key` for all the names.
fn certify(cluster: &Cluster) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "the test's authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let site = CertificateParams::new(NAMES.map(String::from)).unwrap().signed_by(&key, &authority).unwrap();
    cluster.write("ca.crt", authority.pem());
    cluster.write("site.crt", site.pem());
    cluster.write("site.key", key.serialize_pem());
}

/// `site.py`, serving the folder `www`. On port 443 it speaks TLS.
pub struct Site {
    log: PathBuf,
    _server: Background,
}

impl Site {
    pub fn start(cluster: &Cluster, address: &str, port: u16) -> Self {
        Self::start_with(cluster.tool("/usr/bin/python3", ""), cluster, address, port)
    }

    /// On port 80 of a cluster's own network, where a gateway that is a pod finds it. Sandboxes may then call that pod.
    pub fn beside_pods(cluster: &Cluster) -> Self {
        run(&mut cluster.inside(&format!("ip address add {PUBLIC}/32 dev lo"))).ok();
        cluster.open_the_way_to_a_gateway_pod();
        Self::start_with(cluster.in_its_network("/usr/bin/python3"), cluster, PUBLIC, 80)
    }

    fn start_with(mut python: Command, cluster: &Cluster, address: &str, port: u16) -> Self {
        let log = cluster.write(&format!("site-{port}.log"), "");
        cluster.write("www/hello", "hello\n");
        python.args(["-c", include_str!("site.py"), address, &port.to_string()]).arg(&log);
        if port == 443 {
            python.args([cluster.path("site.crt"), cluster.path("site.key")]);
        }
        let mut server = Background::with_own_streams(python.current_dir(cluster.path("www")).stdout(Stdio::piped()));
        assert_eq!(server.first_line(), "listening");
        Self { log, _server: server }
    }

    /// A line for each: the method, the path and any login.
    pub fn requests(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}
