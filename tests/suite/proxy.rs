//! `sandbox proxy`. `images.rs` takes the official Python SDK through it.

use crate::support::{fixtures::*, *};

#[test]
fn the_proxy_reaches_nothing_but_sandboxes() {
    let cluster = SharedCluster::with_sandboxes("");
    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0"));
    let url = proxy.first_line();

    cluster.k3d("sandbox run --keep").ok();
    let sandbox =
        format!("X-Sandbox-ID: {}", text(&cluster.k3d("sandbox ls -o json").ok().json()["sandboxes"][0]["sandbox"]));
    let controller = cluster.list(&format!("pod -n {SYSTEM}")).remove(0);
    let status = |path: &str, headers: &[&str]| http(&url, &format!("GET {path}"), headers, b"").0;
    let (here, port) = ("X-Sandbox-Namespace: agent-sandbox", "X-Sandbox-Port: 8081");
    assert_eq!(
        [status("/healthz", &[]), status("/", &[&sandbox, here]), status("/download/absent", &[&sandbox, here])],
        [200, 200, 404]
    );
    for malformed in
        [&[here][..], &["X-Sandbox-ID: ../x"], &[&sandbox, "X-Sandbox-Port: 0"], &[&sandbox, "X-Sandbox-Timeout: -1"]]
    {
        assert_eq!(status("/", malformed), 400, "{malformed:?}");
    }
    for foreign in
        ["Host: attacker.test", "Host: 127.0.0.1.attacker.test", "Origin: http://attacker.test", "Origin: null"]
    {
        assert_eq!(status("/", &[&sandbox, here, foreign]), 403, "{foreign}");
    }
    // The controller's pod does answer on this port, by its name or by its address.
    let (by_name, system) = (format!("X-Sandbox-ID: {}", name(&controller)), format!("X-Sandbox-Namespace: {SYSTEM}"));
    let by_address = format!("X-Sandbox-Pod-IP: {}", text(&controller["status"]["podIP"]));
    assert_eq!(
        [status("/readyz", &[&by_name, &system, port]), status("/readyz", &[&sandbox, here, &by_address, port])],
        [502, 502]
    );
}
