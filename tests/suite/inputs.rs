//! Kubeconfigs and manifests as people really have them.

use std::{
    fs,
    io::Write,
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{fixtures::*, proxy::*, *};

/// The same documents, saved in many ways.
fn forms(documents: &[Value]) -> Vec<Vec<u8>> {
    let clean = Vec::from_iter(documents.iter().map(|it| to_yaml(it).unwrap())).join("---\n");
    let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# a comment\n---\n---\n{}\n---\n# the end\n", clean.replace("---\n", "--- # next\n\n---\n")),
        documents.iter().map(|it| format!("{it:#}\n")).collect(),
    ];
    texts.map(String::into_bytes).into_iter().chain([utf16]).collect()
}

/// A CONNECT proxy that leads every tunnel to `port` on loopback, and notes where each was meant to go.
fn tunnel_to(port: u16) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (url, noted) = (format!("http://{}", listener.local_addr().unwrap()), asked.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            noted.lock().unwrap().push(line_of(&client));
            while !line_of(&client).is_empty() {}
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(std::net::Shutdown::Write)));
            }
        }
    });
    (url, asked)
}

#[test]
fn a_kubeconfig_is_read_as_kubectl_reads_it() {
    let cluster = SharedCluster::empty();
    let clean = yaml_file(&cluster.folder().kubeconfig());
    let (server, user) = (&clean["clusters"][0]["cluster"], &clean["users"][0]["user"]);
    let port = cluster.config().cluster_url.port_u16().unwrap();
    let saved = |server: Value, user: Value| {
        let mut config = clean.clone();
        json_patch::merge(&mut config["clusters"][0]["cluster"], &server);
        json_patch::merge(&mut config["users"][0]["user"], &user);
        cluster.write("kube/config", config.to_string());
        cluster.command("sandbox owner --kubeconfig kube/config --timeout 5s")
    };
    let answers = |command: &mut std::process::Command| assert_eq!(run(command).ok().stdout, "none\n");

    for form in forms(std::slice::from_ref(&clean)) {
        cluster.write("saved", form);
        answers(&mut cluster.command("sandbox owner --kubeconfig saved"));
    }
    answers(cluster.command("sandbox owner").env("KUBECONFIG", "missing::saved:").env("K3D_GPU_STATE_DIR", "/nowhere"));

    let pem = |data: &Value| String::from_utf8(BASE64_STANDARD.decode(text(data)).unwrap()).unwrap();
    cluster.write("kube/ca.crt", pem(&server["certificate-authority-data"]));
    let login = json!({"clientCertificateData": pem(&user["client-certificate-data"]), "clientKeyData": pem(&user["client-key-data"])});
    cluster.write(
        "kube/login.json",
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": login}).to_string(),
    );
    script(&cluster.path("kube/bin/login"), &format!("cat {}", cluster.path("kube/login.json").display()));
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./bin/login", "interactiveMode": "Never"});
    let by_plugin = json!({"client-certificate-data": null, "client-key-data": null, "exec": plugin});
    answers(&mut saved(json!({"certificate-authority-data": null, "certificate-authority": "ca.crt"}), by_plugin));
    answers(&mut saved(json!({"server": format!("https://0.0.0.0:{port}")}), json!({})));

    let (proxy, asked) = tunnel_to(port);
    let used_proxy = || !std::mem::take(&mut *asked.lock().unwrap()).is_empty();
    answers(saved(json!({}), json!({})).env("HTTPS_PROXY", &proxy));
    assert!(!used_proxy());
    answers(saved(json!({"proxy-url": proxy}), json!({})).env("NO_PROXY", "*"));
    assert!(used_proxy());
    // A name that only the proxy can reach, and that is never looked up.
    answers(
        saved(json!({"server": "https://kubernetes:1"}), json!({}))
            .env("https_proxy", &proxy)
            .env("NO_PROXY", "other.test"),
    );
    assert!(used_proxy());

    let ran = run(&mut saved(json!({}), json!({"as-groups": "s3cret-token"}))).exits(1).says(&["malformed"]);
    assert!(!ran.all().contains("s3cret"));
}

#[test]
fn the_target_is_fixed_before_the_first_request() {
    let cluster = SharedCluster::empty();
    let (chosen, other) = (Proxy::to(&cluster), Proxy::to(&cluster));
    run(&mut chosen.command(&cluster, "sandbox up --context proxeid"))
        .exits(1)
        .says(&["no context proxeid", "proxied"]);
    run(cluster.command("sandbox up --cluster absent").env("KUBECONFIG", &chosen.kubeconfig))
        .exits(1)
        .says(&["no context k3d-absent"]);
    assert_eq!(chosen.seen(), []);

    let (from, to) = (other.kubeconfig.clone(), chosen.kubeconfig.clone());
    chosen.rule(move |_| fs::copy(&from, &to).map(|_| None).unwrap());
    run(&mut chosen.command(&cluster, "sandbox up --no-wait")).ok().says(&[&chosen.address.to_string()]);
    assert!(cluster.has(CONTROLLER) && other.seen().is_empty());
}

#[test]
fn a_manifest_gives_the_same_install_however_it_was_saved() {
    let cluster = SharedCluster::with_controller();
    cluster.k3d("sandbox up --no-wait").ok();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifest()}).to_string();
    let anchored = k3d_gpu::testing::MANIFEST.text.replace(
        "  selector:\n    matchLabels: {app: agent-sandbox-controller}\n  template:\n    metadata:\n      labels: {app: agent-sandbox-controller}",
        "  selector:\n    matchLabels: &labels {app: agent-sandbox-controller}\n  template:\n    metadata:\n      labels: {<<: *labels}",
    );
    assert!(anchored.contains("*labels"));
    for form in forms(&manifest()).into_iter().chain([list.into(), anchored.into()]) {
        cluster.write("manifest.yml", form);
        assert_eq!(
            cluster.k3d("sandbox up --no-wait --manifest manifest.yml -o json").ok().entries("changes"),
            [""; 0]
        );
    }
}

#[test]
fn a_bad_file_is_refused_before_any_cluster_is_looked_for() {
    let home = Cluster::planned();
    let level = |n: u32| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(", "));
    let bomb = format!("l0: &l0 [x]\n{}", (1..12).map(level).collect::<String>());
    let stray =
        json!({"apiVersion": "v1", "kind": "List", "items": ([manifest(), vec![namespace("default")]].concat())})
            .to_string();
    for (content, complaint) in [
        ("a: 1\nb: [\nc: 3\n  d: }".to_owned(), "bad.yml:4"),
        (bomb, "bad.yml"),
        ("#".repeat((16 << 20) + 1), "16 MiB"),
        ("# nothing\n".into(), "no objects"),
        ("just words".into(), "not a Kubernetes object"),
        (stray, "Namespace default is outside"),
    ] {
        home.write("bad.yml", content);
        home.k3d("sandbox up --manifest bad.yml").exits(1).says(&[complaint]);
        home.k3d("sandbox owner --kubeconfig bad.yml").exits(1).says(&["bad.yml"]);
    }
    for flags in [
        "--timeout 0",
        "--timeout 9999999999999999999",
        "--cluster ../up",
        "--cpu lots",
        "--replicas -1",
        "--image 'a b'",
    ] {
        home.k3d(&format!("sandbox up {flags}")).exits(2);
    }
}

#[test]
fn yaml_reads_as_kubectl_reads_it() {
    let cluster = SharedCluster::for_many_installs();
    let values = r#"[no, No, OFF, yes, y, n, on, "no", 'yes', ~, 0644, -0644, 0o644, 0x1F, 1_000, "0644", 0.5, 1:30, 2001-01-01]"#;
    cluster.apply(&[crd("example.com", "Sample", "Namespaced")]);
    cluster.await_crds();
    let sample = format!(
        "---\napiVersion: example.com/v1\nkind: Sample\nmetadata: {{name: s, namespace: {PROFILE}}}\nvalues: {values}\n"
    );
    cluster.write("sample.yml", &sample);
    cluster.write("share/agent-sandbox-k3d.yml", format!("{}{sample}", k3d_gpu::testing::PROFILE.text));
    cluster.k3d("sandbox up --no-wait").ok();
    let by_kubectl = yaml(&cluster.kubectl("create --dry-run=client -f sample.yml -o json")).remove(0);
    assert_eq!(cluster.get("sample s -n agent-sandbox")["values"], by_kubectl["values"]);
}

#[test]
fn a_bad_profile_fails_before_the_first_write_and_in_a_dry_run_too() {
    let cluster = SharedCluster::empty();
    let good = k3d_gpu::testing::PROFILE.text;
    let extra = |kind: &str| {
        format!("{good}---\napiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: x, namespace: {PROFILE}}}\n")
    };
    let profiles = [
        (good.replace("readinessProbe", "readynessProbe"), "readynessProbe"),
        (good.replace("value: void", "value: no"), "value"),
        (good.replace("type: Recreate", "type: Sometimes"), "updateStrategy.type"),
        (good.replace("replicas: 1", "replicas: two"), "replicas"),
        (good.replace("memory: 1Gi", "memory: 512m"), "512Mi"),
        (good.replace("name: python-runtime", "name: Python Runtime"), "containers[0].name"),
        (good.replace("cidr: 0.0.0.0/0", "cidr: everywhere"), "everywhere"),
        (good.replace("Ref: {name: python-ecores}", "Ref: {name: pyton}"), "pyton"),
        (extra("Unknown"), "no kind Unknown"),
    ];
    for is_installed in [false, true] {
        for (profile, complaint) in &profiles {
            cluster.write("share/agent-sandbox-k3d.yml", profile);
            let mut writes = cluster.writes_during(|| {
                for flag in ["--dry-run", "--timeout 20s"] {
                    cluster.k3d(&format!("sandbox up {flag}")).exits(1).says(&[complaint]);
                }
            });
            writes.retain(|write| !write.contains("dryRun") && !write.contains("/leases"));
            assert_eq!(writes, [""; 0], "{complaint} {is_installed}");
        }
        cluster.write("share/agent-sandbox-k3d.yml", good);
        cluster.k3d("sandbox up").ok();
    }
}

#[test]
fn a_dry_run_fails_where_the_real_run_would() {
    let cluster = SharedCluster::empty();
    let reader = cluster
        .user_with("reader", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]));
    let as_reader = |line: &str| cluster.k3d(&format!("{line} --dry-run -o json --kubeconfig {reader}"));
    as_reader("sandbox up").exits(1).lists("problems", &["forbidden"]);
    cluster.k3d("sandbox up --dry-run --cpu 4000").exits(1).says(&["--cpu"]);
    cluster.k3d("sandbox up --no-wait").ok();
    as_reader("sandbox up").ok();
    as_reader("sandbox down").exits(1).lists("problems", &["forbidden"]);
}

#[test]
fn an_amount_in_the_wrong_unit_is_given_its_spelling() {
    let home = Cluster::planned();
    for (flag, spelling) in [
        ("--memory 512m", "512Mi"),
        ("--memory 1g", "1Gi"),
        ("--memory 1GB", "1Gi"),
        ("--memory '2 GiB'", "2Gi"),
        ("--memory 512", "512Mi"),
        ("--cpu 1Gi", "500m"),
        ("--cpu 250M", "250m"),
    ] {
        home.k3d(&format!("sandbox up {flag}")).exits(2).says(&[spelling]);
    }
}

#[test]
fn a_file_of_too_many_values_is_refused_in_little_memory() {
    let home = Cluster::planned();
    let zeros = "0,".repeat(8_000_000);
    for content in [
        format!("a: [{zeros}0]"),
        format!("{{\"a\": [{}0]}}", "{\"\":0},".repeat(2_000_000)),
        "- 0\n".repeat(4_000_000),
    ] {
        home.write("big.yml", content);
        for flag in ["--manifest", "--kubeconfig"] {
            let line = format!("ulimit -v 1048576; k3d-gpu sandbox owner {flag} big.yml");
            home.paste(&home.command(""), &line).exits(1).says(&["big.yml", "over the limit"]);
        }
    }
}
