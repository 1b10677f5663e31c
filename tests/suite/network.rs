//! The gateway of a local cluster: named hosts, host ports, and models whose key stays outside.

use std::{os::unix::process::CommandExt, path::Path, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{fixtures::*, internet::*, *};

const KEY: &str = "sk-never-to-be-seen-4f9a1c";

fn keep(cluster: &Cluster, pool: &str) -> String {
    cluster.k3d(&format!("sandbox run --pool {pool} --keep")).ok().stdout.trim().into()
}

fn shell(cluster: &Cluster, kept: &str, line: &str) -> Ran {
    run(cluster.command(&format!("sandbox exec {kept} --timeout 90s -- sh -c")).arg(line))
}

fn row(status: &Ran, name: &str) -> String {
    let report = status.json();
    let check = items(&report["checks"]).iter().find(|check| check["name"] == name).expect(name);
    format!("{} {}", text(&check["state"]), text(&check["detail"]))
}

#[test]
fn a_pool_reaches_what_it_names_through_the_gateway_and_nothing_else() {
    on_own_machine(|cluster| {
        let machine =
            || run(cluster.tool("sh", "-c").arg("ip -o link; ip route show table all; nft list ruleset")).stdout;
        let before = machine();
        let _sites = [Site::start(cluster, PUBLIC, 80), Site::start(cluster, PUBLIC, 443)];
        let database = Site::start(cluster, "127.0.0.1", 5432);
        wheels::wheel(&cluster.path("www"), "greet", "");
        cluster.k3d("up --driver local").ok();
        let pools = |allow: Value| json!({"open": {"allow": allow, "hostPorts": [5432]}, "shut": {}});
        cluster.up_pools("p.yaml", pools(json!(["files.example.com"])), "").ok();
        let [open, shut] = ["open", "shut"].map(|pool| keep(cluster, pool));
        for kept in [&open, &shut] {
            cluster.k3d(&format!("sandbox cp ca.crt {kept}:/app")).ok();
        }

        let pip = "pip install --cert ca.crt --retries 1 --index-url https://files.example.com/ greet && greet";
        assert!(shell(cluster, &open, pip).ok().stdout.ends_with("\ngreet\n"));
        let advice =
            r#"files.example.com:443 is not allowed; to reach it, add `allow: ["files.example.com"]` to pool shut"#;
        shell(cluster, &shut, pip).exits(1).says(&["403", advice]);
        let curl = |kept: &str, arguments: &str| shell(cluster, kept, &format!("curl -sS --max-time 20 {arguments}"));
        assert_eq!(curl(&open, "files.example.com/hello").stdout, "hello\n");
        curl(&open, "other.example.com/hello").says(&["other.example.com:80 is not allowed"]);
        curl(&shut, "host.k3d-gpu.internal:5432/hello").says(&["add `hostPorts: [5432]` to pool shut"]);
        assert_eq!(database.requests(), "");
        for flags in ["", "--proxytunnel"] {
            assert_eq!(curl(&open, &format!("{flags} host.k3d-gpu.internal:5432/hello")).stdout, "hello\n");
        }
        // Code that ignores the variables reaches the same names, and has no route.
        assert_eq!(curl(&open, "--noproxy '*' files.example.com/hello").stdout, "hello\n");
        curl(&open, "--noproxy '*' other.example.com").exits(6);
        curl(&open, &format!("--noproxy '*' {PUBLIC}")).exits(7);

        let traffic = |flags: &str| {
            let report = cluster.k3d(&format!("sandbox traffic -o json {flags}")).ok().json();
            let line =
                |it: &Value| format!("{} {} {} {}", text(&it["sandbox"]), text(&it["host"]), it["port"], it["allowed"]);
            let mut lines = Vec::from_iter(items(&report["traffic"]).iter().map(line));
            lines.dedup();
            lines
        };
        assert_eq!(
            traffic("--pool shut"),
            [format!("{shut} files.example.com 443 false"), format!("{shut} host.k3d-gpu.internal 5432 false")]
        );
        assert_eq!(traffic("")[0], format!("{open} files.example.com 443 true"));
        cluster.k3d("sandbox traffic").ok().says(&["refused   80     other.example.com"]);
        cluster.k3d("sandbox pools").ok().says(&["files.example.com, host port 5432", "none"]);

        let mut changed = pools(json!(["*.example.com:443"]));
        changed["shut"] = json!({"allow": ["other.example.com"]});
        let report = cluster.up_pools("p.yaml", changed, "-o json").ok().json();
        let change = |it: &Value| format!("{} {}: {} {}", text(&it["pool"]), text(&it["field"]), it["old"], it["new"]);
        assert_eq!(
            Vec::from_iter(items(&report["fieldChanges"]).iter().map(change)),
            [r#"open allow: "files.example.com" "*.example.com:443""#, r#"shut allow: null "other.example.com""#]
        );
        // Only narrowing reaches the sandboxes that are claimed.
        assert_eq!(curl(&open, "--cacert ca.crt https://files.example.com/hello").stdout, "hello\n");
        curl(&open, "files.example.com/hello").says(&["is not allowed"]);
        curl(&open, "--cacert ca.crt https://other.example.com/hello").says(&["403"]);
        curl(&shut, "other.example.com/hello").says(&["was allowed after this sandbox was made"]);
        let shut = keep(cluster, "shut");
        assert_eq!(curl(&shut, "other.example.com/hello").stdout, "hello\n");

        let status = || cluster.k3d("sandbox status -o json");
        assert!(row(&status().ok(), "network of open").starts_with("ok enforced"));
        let signal = |name: &str| {
            // The search sees only the cluster's own PID namespace.
            let line = format!("kill -{name} $(grep -l 'gatewa[y]' /proc/[0-9]*/cmdline | cut -d / -f 3)");
            run(cluster.inside("sh -c").arg(line)).ok();
        };
        signal("STOP");
        curl(&shut, "--max-time 2 other.example.com/hello").exits(28);
        assert!(row(&status().exits(1), "network of open").contains("has no network"));
        signal("KILL");
        eventually("the gateway's return", || curl(&shut, "other.example.com/hello").stdout == "hello\n");

        cluster.k3d("up --offline").ok().says(&["is updated"]);
        curl(&shut, "other.example.com/hello").exits(7);
        curl(&shut, &format!("--noproxy '*' {PUBLIC}")).exits(7);
        assert!(row(&status().ok(), "gateway").starts_with("warn the cluster is offline"));
        let refusal = cluster.k3d("sandbox up -f p.yaml -o json").exits(1).json();
        cluster.paste(&cluster.command(""), text(&refusal["waysOut"][0][0])).ok();
        eventually("the gateway", || curl(&shut, "other.example.com/hello").stdout == "hello\n");

        // After a restart no pod has an address that another had.
        let address = || shell(cluster, &open, "hostname -i").stdout.trim().parse::<std::net::Ipv4Addr>().unwrap();
        let last = cluster.list("pod -A").iter().filter_map(|pod| text(&pod["status"]["podIP"]).parse().ok()).max();
        cluster.k3d("stop").ok();
        cluster.k3d("up").ok();
        assert!(Some(address()) > last);
        eventually("the gateway", || curl(&shut, "other.example.com/hello").stdout == "hello\n");

        run(&mut cluster.inside("nft flush chain inet k3d-gpu input")).ok();
        assert!(row(&status().exits(1), "network of open").starts_with("fail not enforced"));
        assert_eq!(machine(), before);
    });
}

const STREAM: &str = "import openai, os
client = openai.OpenAI(max_retries=0)
for part in client.chat.completions.create(model=os.environ['OPENAI_MODEL'], messages=[], stream=True):
    print(part.choices[0].delta.content)
    client.models.list()";

#[test]
fn a_model_answers_through_the_gateway_and_its_key_is_nowhere_but_in_the_secret() {
    on_own_machine(|cluster| {
        let remote = Site::start(cluster, PUBLIC, 443);
        let elsewhere = Site::start(cluster, PUBLIC, 80);
        let local = Site::start(cluster, "127.0.0.1", 11434);
        let seen = std::cell::RefCell::new(String::new());
        let noted = |ran: Ran| {
            seen.borrow_mut().push_str(&ran.all());
            ran
        };
        let with_key = |line: &str, key: &str| {
            let mut command = cluster.command(line);
            command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", tools().join("wheels"));
            noted(run(command.env("OPENAI_API_KEY", key).env("SSL_CERT_FILE", cluster.path("ca.crt"))))
        };
        with_key("up --driver local", KEY).ok();
        let model = json!({"url": "https://llm.example.com/api/v1", "keyFrom": "OPENAI_API_KEY", "name": "small", "paths": ["/echo", "/away"]});
        let mut pools = json!({
            "agent": {"packages": ["openai"], "model": model, "allow": ["other.example.com"]},
            "near": {"model": {"url": "http://localhost:11434/v1"}},
            "plain": {"allow": ["llm.example.com"]},
        });
        cluster.write("p.yaml", json!({"pools": pools}).to_string());
        with_key("sandbox up -f p.yaml", "").exits(1).says(&["pool agent: model: keyFrom: OPENAI_API_KEY is not set"]);
        with_key("sandbox up -f p.yaml --dry-run -o json", KEY).ok();
        with_key("sandbox up -f p.yaml --verbose", KEY).ok();
        assert_eq!(with_key("sandbox up -f p.yaml -o json", KEY).ok().entries("changes"), [""; 0]);

        let [agent, near, plain] = ["agent", "near", "plain"].map(|pool| keep(cluster, pool));
        let inside = |kept: &str, line: &str| noted(shell(cluster, kept, line));
        assert_eq!(inside(&agent, &format!("python3 -c \"{STREAM}\"")).ok().stdout, "small says\nhello\n");
        assert!(remote.requests().starts_with(&format!("POST /api/v1/chat/completions Bearer {KEY}\n")));
        inside(&agent, "curl -sS $OPENAI_BASE_URL/echo").says(&["rejected: Bearer *****"]);
        assert_eq!(inside(&agent, "curl -sSL $OPENAI_BASE_URL/away/other.example.com/hello").stdout, "hello\n");
        assert_eq!(elsewhere.requests(), "GET /hello None\n");
        inside(&agent, "curl -sS https://llm.example.com").says(&["403"]);

        let asked = remote.requests();
        for request in ["-X DELETE $OPENAI_BASE_URL/files/1", "$OPENAI_BASE_URL/chat/completions"] {
            inside(&agent, &format!("curl -sS {request}")).says(&["is not inference"]);
        }
        inside(&near, "curl -sS -H \"Authorization: Bearer $OPENAI_API_KEY\" $OPENAI_BASE_URL/models").says(&["list"]);
        assert_eq!(local.requests(), "GET /v1/models None\n");
        inside(&near, "curl -sS host.k3d-gpu.internal:11434/hello").says(&["is not allowed"]);
        inside(&plain, "curl -sS $HTTP_PROXY/v1/models").says(&["pool plain has no model"]);
        assert_eq!(remote.requests(), asked);

        with_key("sandbox up --cpu 100m --remote https://llm.example.com/flags --model large", KEY).ok();
        with_key("sandbox up --cpu 100m", "").ok().says(&["remote mode (llm.example.com:443) stays on"]);
        let of_flags = cluster.keep();
        inside(&of_flags, "echo $OPENAI_MODEL; curl -sS $OPENAI_BASE_URL/models").says(&["large\n", "list"]);
        assert!(remote.requests().ends_with(&format!("GET /flags/models Bearer {KEY}\n")));

        // The sandbox prints all that it can read, so that the search needs no key inside.
        for kept in [&agent, &of_flags] {
            let all = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find / -xdev -type f -newer /bin/busybox -exec cat {} +
                       find /app /tmp /etc /run /dev/shm -type f -exec cat {} +; echo the end";
            inside(kept, all).says(&["OPENAI_API_KEY=", "the end"]);
        }
        for line in
            ["sandbox status -o json", "sandbox pools -o json", "sandbox traffic", "doctor", "logs --tail 99999"]
        {
            with_key(line, KEY);
        }
        let kinds =
            cluster.kubectl("api-resources --verbs list -o name").split_whitespace().collect::<Vec<_>>().join(",");
        let mut objects = cluster.list(&format!("{kinds} -A"));
        let secrets = objects.iter_mut().filter(|it| it["kind"] == "Secret" && name(it).starts_with("k3d-gpu-"));
        assert_eq!(secrets.map(|secret| secret["data"].take()).count(), 3);
        let mut logs = cluster
            .inside("sh -c 'find /var/log -type f -exec cat {} +; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ'");
        let everything = [json!(objects).to_string(), run(&mut logs).stdout, seen.take()].concat();
        assert!(everything.contains("k3d-gpu-pool-agent") && everything.contains(r#""host":"llm.example.com""#));
        assert!(!everything.contains(KEY) && !everything.contains(&BASE64_STANDARD.encode(KEY)));

        // A new key reaches the sandboxes that run, and so does the model's removal.
        with_key("sandbox up -f p.yaml", "sk-rotated").ok();
        inside(&agent, "curl -sS $OPENAI_BASE_URL/models");
        assert!(remote.requests().ends_with("Bearer sk-rotated\n"));
        cluster.k3d("sandbox up --cpu 100m --no-remote").ok();
        pools["agent"]["model"].take();
        cluster.write("p.yaml", json!({"pools": pools}).to_string());
        with_key("sandbox up -f p.yaml -o json", "").ok().lists("changes", &["deleted Secret k3d-gpu-pool-agent"]);
        for kept in [&agent, &of_flags] {
            inside(kept, "curl -sS $OPENAI_BASE_URL/models").says(&["has no model"]);
        }
        cluster.k3d("sandbox down --strict -o json").ok().lists("changes", &["deleted Secret k3d-gpu-pool-near"]);
    });
}

/// A PostgreSQL on the loopback. It refuses to run as root, and ends with its input.
fn postgres(folder: &Path) -> Background {
    std::os::unix::fs::chown(folder, Some(65534), None).unwrap();
    let line = "initdb --no-sync -U me data >/dev/null && { postgres -D data -k . -h 127.0.0.1 2>log & \
                until pg_isready -qh 127.0.0.1; do sleep .2; done; echo ready; read -r _; kill -QUIT $!; }";
    let mut shell = isolated("sh", folder, "-c");
    shell.arg(line).uid(65534).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = Background::with_own_streams(&mut shell);
    assert_eq!(server.first_line(), "ready");
    server
}

const CLIENTS: &str = r#"import aiohttp, anthropic, asyncio, os, psycopg
with psycopg.connect("host=host.k3d-gpu.internal user=me dbname=postgres") as database:
    print(database.execute("select 6 * 7").fetchone())
async def get():
    async with aiohttp.request("GET", "http://files.example.com/hello") as answer:
        return await answer.text()
print(asyncio.run(get()), end="")
print(anthropic.Anthropic().messages.create(model=os.environ["ANTHROPIC_MODEL"], max_tokens=9, messages=[]).content[0].text)"#;

const AZURE: &str = r#"import openai, os
print(openai.AzureOpenAI().chat.completions.create(model=os.environ["OPENAI_MODEL"], messages=[]).choices[0].message.content)"#;

#[test]
fn programs_that_know_no_proxy_and_each_vendors_sdk_work_unchanged() {
    on_own_machine(|cluster| {
        let model = Site::start(cluster, PUBLIC, 443);
        let _sites = [Site::start(cluster, PUBLIC, 80), Site::start(cluster, PUBLIC, 8080)];
        let data = tempfile::tempdir().unwrap();
        let _database = postgres(data.path());
        run(cluster.command("up --driver local").env("SSL_CERT_FILE", cluster.path("ca.crt"))).ok();
        let packages = ["aiohttp", "anthropic", "openai", "psycopg[binary]"];
        let of = |api: &str, url: &str| json!({"api": api, "url": url, "keyFrom": "KEY", "name": "small"});
        let pools = json!({
            "any": {
                "packages": packages, "hostPorts": [5432], "allow": ["files.example.com", format!("{PUBLIC}:8080")],
                "model": of("anthropic", "https://llm.example.com/v1"),
            },
            "azure": {"packages": packages, "model": of("azure", "https://llm.example.com?api-version=2025-04-01")},
        });
        cluster.write("p.yaml", json!({"pools": pools}).to_string());
        let mut up = cluster.command("sandbox up -f p.yaml");
        run(up.env("KEY", KEY).env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", tools().join("wheels"))).ok();
        let [any, azure] = ["any", "azure"].map(|pool| keep(cluster, pool));
        let python =
            |kept: &str, code: &str| run(cluster.command(&format!("sandbox exec {kept} -- python3 -c")).arg(code));

        assert_eq!(python(&any, CLIENTS).ok().stdout, "(42,)\nhello\nsmall says hello\n");
        assert_eq!(python(&azure, AZURE).ok().stdout, "small says hello\n");
        assert_eq!(
            model.requests(),
            format!(
                "POST /v1/messages None x-api-key {KEY}\n\
                 POST /openai/deployments/small/chat/completions?api-version=2025-04-01 None api-key {KEY}\n"
            )
        );
        assert_eq!(shell(cluster, &any, "wget -qO- https://files.example.com/hello").ok().stdout, "hello\n");

        let direct =
            |kept: &str, url: &str| shell(cluster, kept, &format!("curl -sS --max-time 20 --noproxy '*' {url}/hello"));
        assert_eq!(direct(&any, &format!("{PUBLIC}:8080")).ok().stdout, "hello\n");
        direct(&any, PUBLIC).exits(7);
        direct(&azure, &format!("{PUBLIC}:8080")).exits(7);
        direct(&any, "10.42.0.1:3132").exits(7);
        direct(&any, "other.example.com").exits(6);
        let address = python(&any, "import socket; print(socket.gethostbyname('files.example.com'))").ok().stdout;
        for (kept, url) in [(&any, "files.example.com:8080"), (&azure, address.trim())] {
            assert!(direct(kept, url).code != Some(0), "{url}");
        }
        let traffic = cluster.k3d("sandbox traffic --pool any").ok();
        traffic.says(&[
            "allowed   5432   host.k3d",
            "refused   DNS    other.example.com",
            "refused   8080   files.example.com",
        ]);

        let own = "echo own >hello; python3 -m http.server 8200 >/dev/null 2>&1 & until curl -s localhost:8200 >/dev/null; do sleep .2; done
                   for host in 0.0.0.0 127.0.0.2 $(hostname) $(hostname -i); do curl -sS http://$host:8200/hello; done";
        assert_eq!(shell(cluster, &any, own).ok().stdout, "own\n".repeat(4));

        cluster.k3d(&format!("sandbox rm {any}")).ok();
        let listed = || run(&mut cluster.inside("nft list set ip k3d-gpu listed")).ok().stdout.matches(PUBLIC).count();
        eventually("only the warm sandbox's rule", || listed() == 1);
    });
}
