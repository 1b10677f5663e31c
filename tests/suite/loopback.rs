//! Who and what `sandbox proxy` and `sandbox forward` serve.

use crate::support::{user::User, *};

/// Asks the runtime for its folder over each kind of socket, and prints the statuses.
const CALL: &str = r#"import socket, sys
port, name = int(sys.argv[1]), sys.argv[2]
for host in "127.0.0.1", "::ffff:127.0.0.1", "::1":
    try:
        with socket.create_connection((host, port)) as call:
            call.sendall(f"GET /list/ HTTP/1.0\r\nHost: localhost\r\nX-Sandbox-ID: {name}\r\n\r\n".encode())
            print(call.makefile().read()[9:12] or "closed")
    except ConnectionRefusedError:
        print("absent")
    except ConnectionError:
        print("closed")"#;

struct Server {
    process: Background,
    address: String,
}

impl Server {
    fn start(command: &mut std::process::Command) -> Self {
        let mut process = Background::start(command);
        Self { address: process.first_line(), process }
    }

    /// `python` says who calls.
    fn answers(&self, mut python: std::process::Command, sandbox: &str) -> Vec<String> {
        let port = self.address.rsplit(':').next().unwrap();
        run(python.args(["-c", CALL, port, sandbox])).ok().stdout.lines().map(String::from).collect()
    }
}

#[test]
fn the_proxy_and_a_forward_serve_only_their_user_and_root() {
    let cluster = Cluster::planned();
    let (owner, other) = (User::new(), User::new());
    owner.sudo(&mut cluster.command("up --driver local --offline")).ok();
    cluster.up_pools("p.yaml", json!({"p": {}}), "").ok();
    let kept = cluster.keep();
    let python = "/usr/bin/python3";
    for (line, refusal) in
        [("sandbox proxy --port 0".into(), "403"), (format!("sandbox forward {kept} 0:8888"), "closed")]
    {
        let mut own = owner.command(owner.home.path().join("k3d-gpu"), &line);
        let own = Server::start(own.env("K3D_GPU_CLUSTER", &cluster.name));
        let through_sudo = Server::start(cluster.command(&line).env("SUDO_UID", owner.id.to_string()));
        for server in [own, through_sudo] {
            assert_eq!(server.answers(other.command(python, ""), &kept), [refusal; 3], "{line}");
            assert_eq!(server.answers(owner.command(python, ""), &kept), ["200"; 3], "{line}");
            assert_eq!(server.answers(cluster.tool(python, ""), &kept), ["200"; 3], "{line}");
        }
    }

    let taken = std::net::TcpListener::bind("[::1]:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    cluster.k3d(&format!("sandbox proxy --port {port}")).exits(1).says(&["choose another with --port"]);
}

#[test]
fn a_sandbox_whose_files_are_gone_is_not_served_as_an_empty_one() {
    let cluster = SharedCluster::with_controller();
    cluster.up_pools("p.yaml", json!({"p": {}}), "").ok();
    let kept = cluster.keep();
    // As the SDK claims.
    cluster.apply(&[json!({
        "apiVersion": "extensions.agents.x-k8s.io/v1beta1",
        "kind": "SandboxClaim",
        "metadata": {"name": "plain", "namespace": "agent-sandbox"},
        "spec": {"warmPoolRef": {"name": "p"}},
    })]);
    cluster.await_ready("sandboxclaim plain -n agent-sandbox");
    let proxy = Server::start(&mut cluster.command("sandbox proxy --port 0"));
    for claim in [&*kept, "plain"] {
        let sandbox = cluster.pod_of(claim);
        let mut forward = Server::start(&mut cluster.command(&format!("sandbox forward {claim} 0:8888")));
        let answer = |server: &Server, name: &str| server.answers(cluster.tool("/usr/bin/python3", ""), name).remove(0);
        assert_eq!([answer(&proxy, claim), answer(&proxy, &sandbox), answer(&forward, claim)], ["200"; 3]);

        cluster.kubectl(&format!("delete pod {sandbox} -n agent-sandbox"));
        cluster.await_ready(&format!("pod {sandbox} -n agent-sandbox"));
        assert_eq!(
            [answer(&proxy, claim), answer(&proxy, &sandbox), answer(&forward, claim)],
            ["410", "410", "closed"]
        );
        let (_, body) = http(&proxy.address, "GET /list/", &[&format!("X-Sandbox-ID: {sandbox}")], b"");
        let is_gone = format!("the files of sandbox {claim} are gone");
        assert!(String::from_utf8_lossy(&body).contains(&is_gone));
        forward.process.signal(nix::sys::signal::Signal::SIGTERM);
        forward.process.finish().says(&[&is_gone]);
        cluster.k3d(&format!("sandbox forward {claim} 0:8888")).exits(1).says(&[&is_gone]);
    }
}
