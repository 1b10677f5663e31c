//! Kept sandboxes that one lives in: names, lives, variables, servers and their ports.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use crate::support::{fixtures::*, *};

/// Echoes what it gets on a port of the sandbox's own loopback, after a WebSocket's handshake if it is asked for one.
const ECHO: &str = r#"import base64, hashlib, re, socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        data = self.request.recv(65536)
        if key := re.search(rb"(?i)sec-websocket-key: (\S+)", data):
            accept = base64.b64encode(hashlib.sha1(key[1] + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
            self.request.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                + b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n")
            while (frame := self.request.recv(131))[0] == 0x81:
                text = bytes(byte ^ frame[2 + index % 4] for index, byte in enumerate(frame[6:]))
                self.request.sendall(bytes([0x81, len(text)]) + text)
            return self.request.sendall(b"\x88\0")
        while data:
            self.request.sendall(data)
            data = self.request.recv(65536)
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo)
print("listening", flush=True)
server.serve_forever()"#;

const WEBSOCKET_CLIENT: &str = r#"import sys, websockets.sync.client
with websockets.sync.client.connect(sys.argv[1], additional_headers={"X-Sandbox-ID": "web", "X-Sandbox-Port": "7000"}) as socket:
    for word in "one", "two":
        socket.send(word)
        print(socket.recv(60))"#;

fn listed(cluster: &Cluster, name: &str) -> Value {
    let report = cluster.k3d("sandbox ls -o json").ok().json();
    items(&report["sandboxes"]).iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn a_kept_sandbox_has_its_name_its_variables_and_its_life() {
    let cluster = SharedCluster::with_sandboxes("");
    let mut keep = cluster.command("sandbox run --keep --name work -e TOKEN -e A=kept -e PATH=/usr/bin:/bin:/own");
    assert_eq!(run(keep.env("TOKEN", "it's\n$secret")).ok().stdout, "work\n");
    let show = |flags: &str| {
        cluster.k3d(&format!(r#"sandbox exec {flags} work -- sh -c 'echo "$TOKEN $A ${{PATH##*:}}"'"#)).ok().stdout
    };
    assert_eq!(show("-e A=once"), "it's\n$secret once /own\n");
    assert_eq!(show(""), "it's\n$secret kept /own\n");
    assert!(!cluster.kubectl("get sandboxclaim,sandbox,pod -A -o json").contains("$secret"));
    let before = identities(&cluster, "sandboxclaim -A");
    cluster.k3d("sandbox run --keep --name work").exits(125).says(&["there is a sandbox work already"]);
    let pod = cluster.pod_of("work");
    cluster.k3d(&format!("sandbox run --keep --name {pod}")).exits(125).says(&["already"]);
    assert_eq!(identities(&cluster, "sandboxclaim -A"), before);
    for line in ["--name work -- true", "--ttl 5s -- true", "--keep --name A_B", "--keep --ttl 0"] {
        assert_ne!(cluster.k3d(&format!("sandbox run {line}")).code, Some(0), "{line}");
    }
    assert_eq!(
        [&listed(&cluster, "work")["madeBy"], &listed(&cluster, "work")["expires"]],
        [&json!("run by root"), &json!(null)]
    );

    for name in ["a", "b/c", "other/a"] {
        cluster.write(name, name);
    }
    cluster.k3d("sandbox cp a --timeout 2m b -o json work:new").ok();
    cluster.k3d("sandbox cp work:new/a work:new/b/c back").ok();
    assert_eq!(["back/a", "back/c"].map(|name| fs::read_to_string(cluster.path(name)).unwrap()), ["a", "b/c"]);
    cluster.k3d("sandbox cp a other/a work:none").exits(1).says(&["two sources are named a"]);
    cluster.k3d("sandbox cp a absent work:none").exits(1).says(&["absent"]);
    cluster.k3d("sandbox exec work -- test -e none").exits(1);
    cluster.k3d("sandbox cp work:new/a work:absent back").exits(1).says(&["these were copied: work:new/a"]);

    cluster.k3d("sandbox rm work").ok();
    cluster.k3d("sandbox run --keep --name work --ttl 20s").ok();
    assert_eq!(show(""), "  /bin\n");
    assert!(listed(&cluster, "work")["expires"].is_string());
    eventually("the end of its life", || listed(&cluster, "work").is_null());
}

#[test]
fn a_detached_server_is_reached_by_forward_and_by_the_proxy_with_websockets_too() {
    let cluster = SharedCluster::with_sandboxes("");
    cluster.k3d("sandbox run --keep --name web").ok();
    let mut forward = Background::start(&mut cluster.command("sandbox forward web 0:7000"));
    let address = forward.first_line();
    assert!(address.starts_with("127.0.0.1:"));
    let _ = TcpStream::connect(&address).unwrap().read(&mut [0]);
    assert!(line_of(forward.child().stderr.as_mut().unwrap()).contains("nothing listens on port 7000"));

    cluster.k3d("sandbox exec --detach web -- absent").exits(127);
    let started = run(cluster.command("sandbox exec --detach web -- python3 -c").arg(ECHO)).ok();
    let log = started.stderr.split_whitespace().last().unwrap();
    eventually("the server", || cluster.k3d(&format!("sandbox exec web -- cat {log}")).stdout == "listening\n");

    let mut sent = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut sent);
    let _idle = TcpStream::connect(&address).unwrap();
    let stream = TcpStream::connect(&address).unwrap();
    let mut echoed = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
        (&stream).read_to_end(&mut echoed).unwrap();
    });
    assert!(echoed == sent, "{} bytes", echoed.len());

    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0"));
    let python = tools().join("sdk/bin/python");
    for url in [format!("ws://{address}"), proxy.first_line().replace("http", "ws")] {
        assert_eq!(run(cluster.tool(&python, "-c").args([WEBSOCKET_CLIENT, &url])).ok().stdout, "one\ntwo\n");
    }
    let said = std::iter::repeat_with(|| line_of(proxy.child().stderr.as_mut().unwrap()));
    let advice = Vec::from_iter(said.take(8).skip_while(|line| !line.starts_with("# In Python")));
    assert_eq!(run(cluster.tool(&python, "-c").arg(advice.join("\n"))).ok().stdout.trim(), "hello");

    cluster.k3d(&format!("sandbox exec web -- sh -c 'kill {}'", started.stdout.trim())).ok();
    let port = address.rsplit(':').next().unwrap();
    cluster.k3d(&format!("sandbox forward web {port}:7000")).exits(1).says(&["choose another"]);
    cluster.k3d("sandbox forward absent 7000").exits(1).says(&["sandbox ls"]);
    forward.signal(nix::sys::signal::Signal::SIGINT);
    forward.finish().ok();
}

#[test]
fn rm_takes_a_claim_of_the_sdks_only_where_down_would() {
    let cluster = SharedCluster::with_sandboxes("");
    let on = |pool: &str, name: &str, more: Value| merged(claim("agent-sandbox", name, pool), more);
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volume = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}]}});
    cluster.apply(&[
        pool("agent-sandbox", "theirs", "python-ecores", 0),
        on("python-ecores", "plain", json!({"metadata": {"labels": {"agents.x-k8s.io/created-by": "python-client"}}})),
        on("python-ecores", "of-helm", json!({"metadata": {"labels": {LABEL: "Helm"}}})),
        on("python-ecores", "with-volume", volume),
        on("theirs", "on-theirs", json!({})),
    ]);
    assert_eq!(listed(&cluster, "plain")["madeBy"], "python-client");
    refused(&cluster, "sandbox rm plain of-helm with-volume on-theirs").lists(
        "problems",
        &[
            "foreign-object SandboxClaim of-helm",
            "claim-has-volume SandboxClaim with-volume",
            "unmarked SandboxClaim on-theirs",
        ],
    );
    cluster.k3d("sandbox rm plain -o json").ok().lists("changes", &["deleted SandboxClaim plain"]);
    eventually("its end", || listed(&cluster, "plain").is_null());
    assert_eq!(cluster.list("sandboxclaim -A").len(), 3);
}
