//! A kubeconfig's credential plugin.

use std::{fs, time::Duration};

use crate::support::*;

/// Writes the kubeconfig `config`, whose plugin counts its runs and then does `body`.
fn log_in_by(cluster: &Cluster, server: &Value, body: &str) {
    script(&cluster.path("login"), &format!("echo >>runs\n{body}"));
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "args": ["s3cret"], "interactiveMode": "IfAvailable"});
    let kubeconfig = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": server}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
    });
    cluster.write("config", kubeconfig.to_string());
}

fn runs(cluster: &Cluster) -> usize {
    let count = fs::read(cluster.path("runs")).unwrap().len();
    cluster.write("runs", "");
    count
}

#[test]
fn it_runs_once_for_a_command_and_again_when_its_token_has_expired() {
    let cluster = SharedCluster::with_sandboxes("");
    let user = cluster.user_with("anyone", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    let user = yaml_file(user.as_ref());
    let token_for = |seconds: u32| {
        let status = json!({"token": user["users"][0]["user"]["token"], "expirationTimestamp": "%s"});
        let answer =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        let body = format!("cat >/dev/null; printf '{answer}' $(date -u -d '+{seconds} seconds' +%FT%TZ)");
        log_in_by(&cluster, &user["clusters"][0]["cluster"], &body);
    };
    token_for(59);
    for line in ["sandbox owner", "sandbox status", "sandbox up --cpu 200m"] {
        cluster.k3d(&format!("{line} --kubeconfig config")).ok();
        assert_eq!(runs(&cluster), 1, "{line}");
    }
    let ran = run_with(&mut cluster.command("sandbox run --kubeconfig config -- cat"), b"not the plugin's");
    assert_eq!((ran.ok().stdout.as_str(), runs(&cluster)), ("not the plugin's", 1));

    token_for(2);
    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0 --kubeconfig config"));
    let url = proxy.first_line();
    std::thread::sleep(Duration::from_secs(2));
    let (_, answer) = http(&url, "GET /", &["X-Sandbox-ID: absent"], b"");
    assert!(String::from_utf8_lossy(&answer).contains("there is no Sandbox") && runs(&cluster) >= 2);
}

#[test]
fn its_failure_is_one_plain_message() {
    let home = Cluster::planned();
    let server = json!({"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true});
    for (body, said, complaint) in [
        ("echo s3cret; echo 'the session has ended' >&2; exit 3", "the session has ended\n", "failed (exit status: 3)"),
        ("echo '{\"status\": {\"token\": [\"s3cret\"]}}'", "", "printed no token"),
    ] {
        log_in_by(&home, &server, body);
        let ran = home.k3d("sandbox owner --kubeconfig config").exits(1).says(&[complaint]);
        let own = ran.stderr.strip_prefix(said).unwrap();
        assert!(own.starts_with("error: the credential plugin ") && own.lines().count() == 1, "{own}");
        assert!(!ran.all().contains("s3cret") && runs(&home) == 1);
    }
    fs::remove_file(home.path("login")).unwrap();
    home.k3d("sandbox owner --kubeconfig config").exits(1).says(&["cannot run the credential plugin", "install it"]);
}
