//! The gateway, against the same client in the same sandbox with a hole in the firewall.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use nix::sched::{CloneFlags, setns};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{
    support::{internet::on_own_machine, *},
    table::{Side, Table},
};

const ROUNDS: usize = 21;
const THROUGH: &str = "host.k3d-gpu.internal:8000";
const DIRECT: &str = "10.42.0.1:8000";
const GIGABYTE: usize = 1 << 30;

/// Prints the median of 1,000 requests in microseconds. Arguments: where to connect, the URL, and `kept` or `new`.
const REQUESTS: &str = "import http.client, statistics, sys, time
connection, times = http.client.HTTPConnection(sys.argv[1]), []
for _ in range(1000):
    began = time.perf_counter()
    connection.request('GET', sys.argv[2])
    assert len(connection.getresponse().read()) == 100
    if sys.argv[3] == 'new': connection.close()
    times.append(time.perf_counter() - began)
print(statistics.median(times) * 1e6)";

/// Answers `GET /N` with N bytes.
fn answer(stream: impl Read + Write) -> std::io::Result<()> {
    static ZEROS: [u8; 1 << 18] = [0; 1 << 18];
    let mut stream = BufReader::new(stream);
    loop {
        let head = Vec::from_iter(stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let Some(request) = head.first() else { return Ok(()) };
        let mut left: usize = request.split([' ', '/', '?']).nth(2).unwrap().parse().unwrap();
        let stream = stream.get_mut();
        stream.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {left}\r\n\r\n").as_bytes())?;
        while left > 0 {
            left -= stream.write(&ZEROS[..left.min(ZEROS.len())])?;
        }
        stream.flush()?;
    }
}

/// With TLS for a client that starts with it.
fn serve(listener: TcpListener, cluster: &Cluster) {
    const HANDSHAKE: u8 = 22;
    let certificate = CertificateDer::from_pem_file(cluster.path("site.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(cluster.path("site.key")).unwrap();
    #[allow(deprecated)]
    let tls = Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap());
    let attend = |stream: TcpStream, tls: Arc<ServerConfig>| {
        let mut first = [0];
        stream.set_nodelay(true).and(stream.peek(&mut first))?;
        if first == [HANDSHAKE] {
            answer(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream))
        } else {
            answer(stream)
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let tls = tls.clone();
            thread::spawn(move || attend(stream, tls));
        }
    });
}

/// In megabytes.
fn peak_memory_of_gateway(cluster: &Cluster) -> f64 {
    let processes = fs::read_dir(format!("/proc/{}/root/proc", cluster.folder().init().unwrap().pid)).unwrap();
    let is_gateway = |path: &std::path::PathBuf| {
        fs::read_to_string(path.join("cmdline")).is_ok_and(|line| line.contains("local\0gateway"))
    };
    let status = fs::read_to_string(processes.flatten().map(|it| it.path()).find(is_gateway).unwrap().join("status"));
    let status = status.unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

pub fn compare(table: &mut Table) {
    on_own_machine(|cluster| {
        cluster.k3d("up --driver local").ok();
        cluster.up_pools("p.yaml", json!({"p": {"hostPorts": [8000], "cpu": 2, "replicas": 0}}), "").ok();
        let kept = cluster.keep();
        serve(TcpListener::bind("127.0.0.1:8000").unwrap(), cluster);
        let node = File::open(format!("/proc/{}/ns/net", cluster.folder().init().unwrap().pid)).unwrap();
        let on_node = thread::spawn(|| setns(node, CloneFlags::CLONE_NEWNET).map(|()| TcpListener::bind(DIRECT)));
        serve(on_node.join().unwrap().unwrap().unwrap(), cluster);
        run(&mut cluster.inside("nft insert rule inet k3d-gpu input tcp dport 8000 accept")).ok();

        let exec = |line: &str| cluster.command(&format!("sandbox exec {kept} -- {line}"));
        let number = |command: &mut std::process::Command| run(command).ok().stdout.trim().parse::<f64>().unwrap();
        let download = |flags: &str, server: &str, bytes: usize| {
            number(&mut exec(&format!("curl -fsS -o /dev/null -w %{{speed_download}} {flags} {server}/{bytes}"))) / 1e6
        };
        let memory = |row: &str, table: &mut Table, before: f64| {
            table.add(row, Side::Ours, peak_memory_of_gateway(cluster));
            table.add(row, Side::Peer, before);
        };

        download("", THROUGH, 1 << 20);
        let at_first = peak_memory_of_gateway(cluster);
        for _ in 0..ROUNDS {
            for (row, flags, scheme) in [
                ("1 GB over HTTPS, MB/s", "--insecure", "https"),
                ("1 GB with no TLS through a tunnel, MB/s", "--proxytunnel", "http"),
                ("1 GB as plain HTTP, MB/s", "", "http"),
            ] {
                table.add(row, Side::Ours, download(flags, &format!("{scheme}://{THROUGH}"), GIGABYTE));
                table.add(row, Side::Peer, download(flags, &format!("{scheme}://{DIRECT}"), GIGABYTE));
            }
            for connection in ["kept", "new"] {
                let row = format!("a request on a {connection} connection, µs");
                let time = |to: &str, url: &str| number(exec("python3 -c").args([REQUESTS, to, url, connection]));
                table.add(&row, Side::Ours, time("10.42.0.1:3128", &format!("http://{THROUGH}/100")));
                table.add(&row, Side::Peer, time(DIRECT, "/100"));
            }
        }
        memory("the gateway's peak memory after those / after 1 MB, MB", table, at_first);
        for flags in ["--proxytunnel", ""] {
            let all =
                format!("--parallel --parallel-immediate --parallel-max 200 {flags} {THROUGH}/{}?[1-200]", 20 << 20);
            run(&mut exec(&format!("sh -c 'curl -fsS {all} >/dev/null'"))).ok();
        }
        memory("the same after 200 downloads at once / after 1 MB, MB", table, at_first);
    });
}
