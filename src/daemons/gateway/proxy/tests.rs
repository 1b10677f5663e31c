//! A gateway with small limits, between sockets on loopback. Each source address is a sandbox.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    access::{Gateway, Settings},
    dial::Machine,
    directory::{Directory, PoolRules, SandboxPod},
    limits::Limits,
    server::serve_sandboxes,
    traffic_log::TrafficLog,
    upstream::system_tls,
};
use crate::daemons::gateway::{endpoint::ModelEndpoint, rules::Rules};

const KEY: &str = "sk-0123456789abcdef";
const OURS: &str = "127.0.0.1";
const OTHERS: &str = "127.0.0.2";
const GRACE_PERIOD: Duration = Duration::from_secs(20);

/// Pool `ours` may reach `server`, and has it as its model. Pool `others` has nothing.
struct Setup {
    gateway: SocketAddr,
    server: TcpListener,
    directory: watch::Sender<Directory>,
}

fn sandbox_pod(pool: &str, address: &str) -> (String, SandboxPod) {
    let name = || pool.to_owned();
    let addresses = vec![address.parse().unwrap()];
    (
        name(),
        SandboxPod {
            name: name(),
            uid: name(),
            addresses,
            pool: name(),
            is_from_file: true,
            policy: name(),
            secret: name(),
            first_rules: None,
        },
    )
}

impl Setup {
    async fn new(limits: Limits) -> Self {
        Self::with_model_at("/api", limits).await
    }

    async fn with_model_at(path: &str, limits: Limits) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = server.local_addr().unwrap().port();
        let rules = Rules { host_ports: vec![port], model: Some("any".into()), ..Rules::default() };
        let endpoint = ModelEndpoint::at(&format!("http://localhost:{port}{path}")).unwrap().with_key(KEY).unwrap();
        let (directory, reader) = watch::channel(Directory {
            pods: Some([sandbox_pod("ours", OURS), sandbox_pod("others", OTHERS)].into()),
            rules: Some([("ours".into(), PoolRules { now: rules.clone().into(), first: rules.into() })].into()),
            endpoints: Some([("ours".into(), Arc::new(endpoint))].into()),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let tls = system_tls().unwrap();
        let settings = Settings { address, machine: Machine::Here, cluster_ranges: Vec::new(), limits, tls };
        tokio::spawn(serve_sandboxes(
            listener,
            None,
            Arc::new(Gateway {
                settings,
                directory: reader,
                traffic_log: TrafficLog::default(),
                names: Default::default(),
            }),
        ));
        Self { gateway: address, server, directory }
    }

    fn machine(&self) -> String {
        format!("host.k3d-gpu.internal:{}", self.server.local_addr().unwrap().port())
    }

    async fn send(&self, from: &str, text: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::new(from.parse().unwrap(), 0)).unwrap();
        let mut stream = socket.connect(self.gateway).await.unwrap();
        // The gateway may refuse before it has read all.
        let _ = stream.write_all(text.as_bytes()).await;
        stream
    }

    async fn status(&self, from: &str, request: &str) -> String {
        until(&mut self.send(from, &format!("{request}\r\n\r\n")).await, "\r\n").await
    }

    async fn accept(&self) -> TcpStream {
        timeout(GRACE_PERIOD, self.server.accept()).await.unwrap().unwrap().0
    }

    /// The sandbox's end and the server's.
    async fn tunnel(&self) -> (TcpStream, TcpStream) {
        let mut near = self.send(OURS, &format!("CONNECT {} HTTP/1.1\r\n\r\n", self.machine())).await;
        assert!(head(&mut near).await.starts_with("HTTP/1.1 200"));
        (near, self.accept().await)
    }
}

async fn until(stream: &mut TcpStream, end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(timeout(GRACE_PERIOD, stream.read_u8()).await.expect(&text).expect(&text).into());
    }
    text
}

async fn head(stream: &mut TcpStream) -> String {
    until(stream, "\r\n\r\n").await
}

async fn is_closed(stream: &mut TcpStream) -> bool {
    timeout(GRACE_PERIOD, stream.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn a_tunnel_carries_every_byte_both_ways_with_early_data_and_a_half_close() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let mut near = setup.send(OURS, &format!("CONNECT {} HTTP/1.1\r\n\r\nearly", setup.machine())).await;
    let mut far = setup.accept().await;
    head(&mut near).await;
    let mut random = fastrand::Rng::with_seed(1);
    let sent = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(5 << 20));
    let server = async {
        let mut received = Vec::new();
        far.read_to_end(&mut received).await.unwrap();
        far.write_all(&received).await.unwrap();
        far.shutdown().await.unwrap();
    };
    let mut answer = Vec::new();
    let sandbox = async {
        near.write_all(&sent).await.unwrap();
        near.shutdown().await.unwrap();
        near.read_to_end(&mut answer).await.unwrap();
    };
    timeout(GRACE_PERIOD, async { tokio::join!(server, sandbox) }).await.unwrap();
    assert!(answer == [b"early", &sent[..]].concat());
}

#[tokio::test]
async fn each_request_of_a_connection_is_judged_and_goes_where_its_url_says() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let machine = setup.machine();
    let request = format!(
        "GET http://{machine}?a=1 HTTP/1.1\r\nHost: other.example.com\r\nProxy-Authorization: a\r\n\
         Connection: x-hop\r\nX-Hop: 1\r\nX-Kept: 1\r\n\r\n"
    );
    let mut near = setup.send(OURS, &request).await;
    let mut far = setup.accept().await;
    for _ in 0..2 {
        let mut lines = Vec::from_iter(head(&mut far).await.trim().lines().map(String::from));
        lines.sort();
        assert_eq!(lines, ["GET /?a=1 HTTP/1.1", &format!("host: {machine}"), "x-kept: 1"]);
        far.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody").await.unwrap();
        until(&mut near, "body").await;
        near.write_all(request.as_bytes()).await.unwrap();
    }
    // A server that closes a kept connection makes the sandbox's client try again.
    head(&mut far).await;
    drop(far);
    assert_eq!(near.read(&mut [0]).await.unwrap(), 0);

    let mut near = setup.send(OURS, &format!("{request}GET http://other.invalid/ HTTP/1.1\r\n\r\n")).await;
    let mut far = setup.accept().await;
    head(&mut far).await;
    far.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    head(&mut near).await;
    assert!(head(&mut near).await.starts_with("HTTP/1.1 403 k3d-gpu: other.invalid:80 is not allowed"));
}

#[tokio::test]
async fn a_caller_gets_its_own_pools_rights_whatever_it_says_of_itself() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let machine = setup.machine();
    let connect =
        format!("CONNECT {machine} HTTP/1.1\r\nX-Forwarded-For: {OURS}\r\nProxy-Authorization: Basic b3Vyczo=");
    for (from, request, expected) in [
        (OTHERS, connect.as_str(), "to pool others"),
        (OTHERS, "GET /v1/models HTTP/1.1", "403 k3d-gpu: pool others has no model"),
        ("127.0.0.3", &connect, "403 k3d-gpu: 127.0.0.3 is not the address of a sandbox"),
        (OURS, "TRACE /v1/models HTTP/1.1", "403"),
        (OURS, "DELETE /v1/files/1 HTTP/1.1", "403"),
        (OURS, "GET /v1/../admin HTTP/1.1", "403"),
        (OURS, &format!("GET http://{machine}@other.invalid/ HTTP/1.1"), "403 k3d-gpu: other.invalid:80"),
        (OURS, "GET https://other.invalid/ HTTP/1.1", "403 k3d-gpu: other.invalid:443"),
        (OURS, "GET http://other.invalid/ HTTP/1.1\r\nUpgrade: websocket", "403 k3d-gpu: other.invalid:80"),
        (OURS, &format!("GET ftp://{machine}/ HTTP/1.1"), "400 k3d-gpu: the gateway takes http and https"),
        (OURS, "GET http://other.invalid:99999/ HTTP/1.1", "400"),
        (OURS, "CONNECT other.invalid HTTP/1.1", "400"),
        (OURS, "\u{16}\u{3}\u{1}", "400"),
    ] {
        let status = setup.status(from, request).await;
        assert!(status.contains(expected), "{request}: {status}");
    }
    // As after a restart of the node, when the API is behind.
    setup.directory.send_modify(|it| it.pods.as_mut().unwrap().extend([sandbox_pod("earlier", OURS)]));
    assert!(setup.status(OURS, &connect).await.contains("403"));
    assert!(timeout(Duration::ZERO, setup.server.accept()).await.is_err());
}

#[tokio::test]
async fn the_model_gets_the_key_and_the_sandbox_never_does() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let through_proxy = format!("http://{}/v1/completions", setup.gateway);
    for target in ["/v1/completions", &through_proxy] {
        let request = format!(
            "POST {target} HTTP/1.1\r\nHost: other.invalid\r\nAuthorization: a\r\nAuthorization: b\r\n\
             Accept-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{{}}"
        );
        let mut near = setup.send(OURS, &request).await;
        let mut far = setup.accept().await;
        let asked = until(&mut far, "{}").await;
        assert!(asked.starts_with("POST /api/completions HTTP/1.1") && asked.contains("host: localhost:"), "{asked}");
        assert!(asked.contains(&format!("authorization: Bearer {KEY}\r")) && asked.contains("encoding: identity"));
        assert_eq!(asked.matches("authorization").count(), 1);

        let (start, end) = KEY.split_at(7);
        let answer = format!("HTTP/1.1 307 {KEY}\r\nLocation: /api/{KEY}\r\nConnection: close\r\n\r\nfirst {start}");
        far.write_all(answer.as_bytes()).await.unwrap();
        let mut seen = until(&mut near, "first ").await;
        far.write_all(format!("{end} last sk").as_bytes()).await.unwrap();
        drop(far);
        seen += &until(&mut near, "sk\r\n0\r\n\r\n").await;
        assert!(seen.starts_with("HTTP/1.1 307") && seen.contains("** last "), "{seen}");
        assert!(!seen.contains(start) && !seen.contains(end), "{seen}");
    }
    assert!(timeout(Duration::ZERO, setup.server.accept()).await.is_err());
}

#[tokio::test]
async fn no_escape_encoding_or_range_gives_a_credential_away() {
    let setup = Setup::with_model_at("/api?code=a%2Fb-0123456789", Limits::DEFAULT).await;
    let answered = async |answer: String| {
        let request = "GET /v1/models HTTP/1.1\r\nRange: bytes=0-9\r\nConnection: close\r\n\r\n";
        let mut near = setup.send(OURS, request).await;
        let mut far = setup.accept().await;
        assert!(!head(&mut far).await.contains("range"));
        far.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await.unwrap();
        drop(far);
        let mut seen = String::new();
        timeout(GRACE_PERIOD, near.read_to_string(&mut seen)).await.unwrap().unwrap();
        seen
    };
    let escaped = ["\\u002d", "\\\\u002D", "%2D", "&#45;"].map(|dash| KEY.replace('-', dash));
    for secret in escaped.iter().map(String::as_str).chain(["c2stMDEyMzQ1Njc4OWFiY2RlZ", "a\\/b-0123456789"]) {
        let head = format!("401 {secret}\r\nX-Echo: {secret}\r\nX-{KEY}: 1\r\nContent-Length: {}", secret.len() + 2);
        let seen = answered(format!("{head}\r\n\r\n\"{secret}\"")).await;
        let stars = "*".repeat(secret.len());
        assert!(seen.starts_with("HTTP/1.1 401 Unauthorized") && !seen.contains("0123456789"), "{seen}");
        assert!(seen.contains(&format!("x-echo: {stars}\r")) && seen.ends_with(&format!("\"{stars}\"")), "{seen}");
    }
    for unreadable in [
        "200 OK\r\nContent-Encoding: gzip",
        "200 OK\r\nContent-Encoding: identity\r\nContent-Encoding: br\r\nConnection: content-encoding",
        "200 OK\r\nTransfer-Encoding: gzip, chunked",
        "206 Partial Content",
    ] {
        let seen = answered(format!("{unreadable}\r\n\r\n6\r\npacked\r\n0\r\n\r\n")).await;
        assert!(seen.starts_with("HTTP/1.1 502") && seen.contains("identity") && !seen.contains("packed"), "{seen}");
    }
}

#[tokio::test]
async fn a_connection_ends_with_its_rule_or_its_pod_and_outlasts_other_changes() {
    let changes: [fn(&mut Directory); 2] =
        [|it| it.rules = Some(HashMap::new()), |it| drop(it.pods.as_mut().unwrap().remove("ours"))];
    for change in changes {
        let setup = Setup::new(Limits::DEFAULT).await;
        let (mut near, mut far) = setup.tunnel().await;
        let _waiting = setup.send(OURS, "GET /v1/models HTTP/1.1\r\n\r\n").await;
        let mut model = setup.accept().await;
        setup.directory.send_modify(|it| drop(it.pods.as_mut().unwrap().remove("others")));
        near.write_all(b"still").await.unwrap();
        until(&mut far, "still").await;
        setup.directory.send_modify(change);
        assert!(is_closed(&mut near).await && is_closed(&mut far).await && is_closed(&mut model).await);
    }
}

#[tokio::test]
async fn a_header_and_a_sandboxs_connections_are_held_to_the_stated_limits() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let with_header = |size: usize| format!("GET http://other.invalid/ HTTP/1.1\r\nX: {}", "a".repeat(size));
    assert!(setup.status(OTHERS, &with_header(63 << 10)).await.contains("403"));
    assert!(setup.status(OTHERS, &with_header(65 << 10)).await.contains("431"));

    let mut open = Vec::new();
    for _ in 0..Limits::DEFAULT.connections_of_a_sandbox {
        open.push(setup.send(OURS, "").await);
    }
    assert!(setup.status(OURS, &with_header(1)).await.contains("429 k3d-gpu: this sandbox has 256 connections"));
    assert!(setup.status(OTHERS, &with_header(1)).await.contains("403"));
    open.truncate(200);
    timeout(GRACE_PERIOD, async { while setup.status(OURS, &with_header(1)).await.contains("429") {} }).await.unwrap();
}

#[tokio::test]
async fn a_silent_connection_is_closed_and_a_slow_one_is_not() {
    let second = Duration::from_secs(1);
    let setup = Setup::new(Limits { idle_time: second, ..Limits::DEFAULT }).await;
    let (mut near, mut far) = setup.tunnel().await;
    let mut reader = setup.send(OURS, "GET /v1/models HTTP/1.1\r\n\r\n").await;
    let mut model = setup.accept().await;
    head(&mut model).await;
    model.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n").await.unwrap();
    for _ in 0..20 {
        for (from, to) in [(&mut far, &mut near), (&mut model, &mut reader)] {
            from.write_all(b"!").await.unwrap();
            until(to, "!").await;
        }
        sleep(second / 10).await;
    }
    assert!(is_closed(&mut near).await && is_closed(&mut far).await && is_closed(&mut reader).await);

    let setup = Setup::new(Limits { header_time: second / 10, ..Limits::DEFAULT }).await;
    assert!(is_closed(&mut setup.send(OURS, "GET / HT").await).await);
}

#[test]
fn the_manual_states_the_limits() {
    let manual = std::fs::read_to_string(crate::fixtures::repository().join("docs/reference/gateway.md")).unwrap();
    let Limits { header_bytes, connections_of_a_sandbox, header_time, idle_time } = Limits::DEFAULT;
    for limit in [
        format!("{} KiB", header_bytes >> 10),
        connections_of_a_sandbox.to_string(),
        format!("{} s", header_time.as_secs()),
        format!("{} minutes", idle_time.as_secs() / 60),
    ] {
        assert!(manual.contains(&format!("| {limit} |")), "{limit}");
    }
}

fn large_body() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(2);
    Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(5 << 20))
}

/// Answers the next request with `sent`, under a head that states `length`.
async fn answer_with(far: &mut TcpStream, length: usize, sent: &[u8]) {
    head(far).await;
    let head =
        format!("HTTP/1.1 203 A Copy\r\nContent-Length: {length}\r\nX-Two: a\r\nX-Two: b\r\nKeep-Alive: 5\r\n\r\n");
    // The gateway may close once it has `length` bytes.
    let _ = far.write_all(&[head.as_bytes(), sent].concat()).await;
}

#[tokio::test]
async fn a_large_answer_arrives_whole_and_alone_and_ends_its_connection() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let body = large_body();
    let overlong = [&body[..], b"HTTP/1.1 200 Unasked\r\n\r\n"].concat();
    let cut_short = &body[..body.len() / 2];
    for (sent, expected) in [(&body[..], &body[..]), (&overlong, &body), (cut_short, cut_short)] {
        let get = format!("GET http://{}/ HTTP/1.1\r\n\r\n", setup.machine());
        let mut near = setup.send(OURS, &get.repeat(2)).await;
        let server = async {
            let mut far = setup.accept().await;
            answer_with(&mut far, 5, b"small").await;
            answer_with(&mut far, body.len(), sent).await;
        };
        let sandbox = async {
            assert!(!until(&mut near, "small").await.contains("close"));
            let head = head(&mut near).await;
            // As apt does, it asks on before it has read all.
            near.write_all(get.as_bytes()).await.unwrap();
            let mut received = Vec::new();
            near.read_to_end(&mut received).await.unwrap();
            (head, received)
        };
        let ((), (head, received)) = timeout(GRACE_PERIOD, async { tokio::join!(server, sandbox) }).await.unwrap();
        let mut lines = Vec::from_iter(head.trim_end().lines());
        lines.sort();
        assert_eq!(
            lines,
            ["HTTP/1.1 203 A Copy", "connection: close", "content-length: 5242880", "x-two: a", "x-two: b"]
        );
        assert!(received == expected, "{} bytes for {}", received.len(), expected.len());
    }
}

#[tokio::test]
async fn a_large_answer_of_the_model_has_no_key_and_one_after_an_upload_keeps_its_connection() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let body = [&large_body()[..], KEY.as_bytes()].concat();
    let upload = format!("POST http://{}/ HTTP/1.1\r\nContent-Length: 1\r\n\r\nx", setup.machine());
    for (request, shows_key) in [("GET /v1/models HTTP/1.1\r\n\r\n", false), (&upload, true)] {
        let mut near = setup.send(OURS, request).await;
        let mut far = setup.accept().await;
        let mut received = vec![0; body.len()];
        let sandbox = async {
            assert!(!head(&mut near).await.contains("close"));
            near.read_exact(&mut received).await.unwrap();
        };
        timeout(GRACE_PERIOD, async { tokio::join!(answer_with(&mut far, body.len(), &body), sandbox) }).await.unwrap();
        assert_eq!(received.ends_with(KEY.as_bytes()), shows_key);
    }
}

#[tokio::test]
async fn a_large_answer_ends_when_its_host_is_no_longer_allowed() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let mut near = setup.send(OURS, &format!("GET http://{}/ HTTP/1.1\r\n\r\n", setup.machine())).await;
    let mut far = setup.accept().await;
    answer_with(&mut far, 1 << 30, b"start").await;
    until(&mut near, "start").await;
    setup.directory.send_modify(|directory| directory.rules = Some(HashMap::new()));
    assert!(is_closed(&mut near).await && is_closed(&mut far).await);
}

#[tokio::test]
async fn an_upgrade_becomes_a_tunnel_if_the_server_agrees() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let request =
        format!("GET http://{}/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", setup.machine());
    let mut near = setup.send(OURS, &request).await;
    for answer in ["200 OK\r\nContent-Length: 5", "101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket"] {
        let mut far = setup.accept().await;
        let asked = head(&mut far).await;
        assert!(asked.contains("upgrade: websocket\r") && asked.contains("connection: Upgrade\r"), "{asked}");
        far.write_all(format!("HTTP/1.1 {answer}\r\n\r\nfirst").as_bytes()).await.unwrap();
        let is_upgraded = until(&mut near, "first").await.contains("upgrade: websocket\r");
        assert_eq!(is_upgraded, answer.starts_with("101"));
        near.write_all(request.as_bytes()).await.unwrap();
        if is_upgraded {
            assert_eq!(head(&mut far).await, request);
            far.write_all(b"second").await.unwrap();
            until(&mut near, "second").await;
        }
    }
}

#[tokio::test]
async fn unusual_requests_and_answers_pass_as_they_would_with_no_proxy() {
    let setup = Setup::new(Limits::DEFAULT).await;
    let many = String::from_iter((0..500).map(|number| format!("x-{number}: 1\r\n")));
    let request = format!(
        "GET http://{}/?q=up{{job=\"a\"}} HTTP/1.1\r\n{many}Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
        setup.machine()
    );
    let mut near = setup.send(OURS, &request.repeat(2)).await;
    let mut far = setup.accept().await;
    for _ in 0..2 {
        let asked = until(&mut far, "body\r\n0\r\n\r\n").await;
        assert!(asked.starts_with("GET /?q=up{job=%22a%22} HTTP/1.1") && asked.contains("x-499: 1"), "{asked}");
        let answer = format!("HTTP/1.1 200 OK\r\n{many}Spaced : 1\r\nno header\r\nContent-Length: 3\r\n\r\nend");
        far.write_all(answer.as_bytes()).await.unwrap();
        assert!(until(&mut near, "\r\n\r\nend").await.contains("x-499: 1"));
    }
}

#[test]
fn only_a_name_that_is_allowed_now_and_was_at_the_start_has_an_address() {
    use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE, rdata::RData};

    let rules = |json: &str| Arc::new(serde_json::from_str::<Rules>(json).unwrap());
    let of_pool = PoolRules {
        now: rules(r#"{"allow": ["*.example.com:22", "later.example.org"], "hostPorts": [5432]}"#),
        first: rules(r#"{"allow": ["*.git.example.com:22", "gone.example.org"], "hostPorts": [5432]}"#),
    };
    let (ours, others) = (sandbox_pod("ours", OURS), sandbox_pod("others", OTHERS));
    let pods = Some([ours.clone(), others.clone()].into());
    let directory = Directory { pods, rules: Some([("ours".into(), of_pool)].into()), endpoints: None };
    let names = super::resolver::Names::default();
    let ask = |pod: &SandboxPod, name: &str, kind: TYPE| {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
        let answer = names.answer(&query.build_bytes_vec().unwrap(), pod, &directory).unwrap().packet;
        let reply = Packet::parse(&answer).unwrap();
        let address = reply.answers.first().map(|record| match &record.rdata {
            RData::A(record) => std::net::Ipv4Addr::from(record.address),
            other => panic!("{other:?}"),
        });
        (reply.rcode(), address)
    };
    for name in ["A.git.example.com", "host.k3d-gpu.internal"] {
        let address = ask(&ours.1, name, TYPE::A).1.unwrap();
        assert_eq!(names.host_at(&ours.1, address).bare(), name.to_lowercase());
        assert_eq!(names.host_at(&others.1, address).bare(), address.to_string());
        assert_eq!(ask(&ours.1, name, TYPE::AAAA), (RCODE::NoError, None));
        assert_eq!(ask(&others.1, name, TYPE::A), (RCODE::NameError, None));
    }
    for name in ["a.example.com", "later.example.org", "gone.example.org", "localhost"] {
        assert_eq!(ask(&ours.1, name, TYPE::A), (RCODE::NameError, None), "{name}");
    }
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..5000 {
        let mut noise = vec![0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, random.u8(..2)];
        noise.extend((0..random.usize(..40)).map(|_| if random.bool() { random.u8(..4) } else { random.u8(..) }));
        let answer = names.answer(&noise, &ours.1, &directory);
        assert!(answer.is_none_or(|answer| answer.packet[3] & 0xf == RCODE::NameError as u8));
    }
}
