//! A local node pulls images, unless it is offline.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{internet::*, *};

/// Pushes an image of busybox to the registry on loopback, under each name that is given.
const PUSH: &str = r#"set -e
mkdir -p root/bin; cp /bin/busybox root/bin; for name in $(busybox --list); do [ -e root/bin/$name ] || ln -s busybox root/bin/$name; done
digest() { echo "sha256:$(sha256sum <$1 | cut -c-64)"; }
blob() { echo '{"mediaType":"application/vnd.oci.image.'$2'","digest":"'$(digest $1)'","size":'$(wc -c <$1)'}'; }
for name; do
  echo $name >root/name; tar -cf layer -C root .
  echo '{"architecture":"'$(dpkg --print-architecture)'","os":"linux","config":{"Env":["PATH=/bin"]},"rootfs":{"type":"layers","diff_ids":["'$(digest layer)'"]}}' >config
  for file in layer config; do
    place=$(curl -fsS -X POST -o /dev/null -w '%header{location}' localhost:5000/v2/$name/blobs/uploads/)
    curl -fsS -T $file "$place&digest=$(digest $file)"
  done
  echo '{"schemaVersion":2,"config":'$(blob config config.v1+json)',"layers":['$(blob layer layer.v1.tar)']}' |
    curl -fsS -X PUT -H 'Content-Type: application/vnd.oci.image.manifest.v1+json' --data-binary @- localhost:5000/v2/$name/manifests/1
done"#;

/// All share one store.
fn registry(cluster: &Cluster, address: &str, more: Value) -> Background {
    let storage = json!({"filesystem": {"rootdirectory": cluster.path("store")}});
    let settings = fixtures::merged(json!({"version": 0.1, "storage": storage, "http": {"addr": address}}), more);
    let mut command = cluster.tool("docker-registry", "serve");
    command.arg(cluster.write(&format!("registry-{address}.json"), settings.to_string()));
    let server =
        Background::with_own_streams(command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()));
    eventually("the registry", || std::net::TcpStream::connect(address).is_ok());
    server
}

#[test]
fn an_image_from_a_registry_runs_as_a_pool_once_the_cluster_is_online() {
    on_own_machine(|cluster| {
        let tls = json!({"certificate": cluster.path("site.crt"), "key": cluster.path("site.key")});
        let _registries = [
            registry(cluster, "127.0.0.1:5000", json!({})),
            registry(cluster, &format!("{PUBLIC}:443"), json!({"http": {"tls": tls}})),
        ];
        run(cluster.tool("sh", "-c").args([PUSH, "sh", "far", "near", "proxied"])).ok();
        let up = |flags: &str, proxy: &str| {
            let mut command = cluster.command(&format!("up --driver local {flags}"));
            run(command.env("SSL_CERT_FILE", cluster.path("ca.crt")).env("HTTPS_PROXY", proxy))
        };

        // As the last release left it, running.
        up("--offline", "").ok();
        let record = cluster.folder().join("cluster.json");
        let earlier = fixtures::merged(yaml_file(&record), json!({"online": null, "nodeRevision": 2}));
        std::fs::write(record, earlier.to_string()).unwrap();
        up("--online", "").exits(1).says(&["take a restart", "stop"]);
        cluster.k3d("stop").ok();
        up("", "").ok();
        let pools = json!({"far": {"image": "registry.example.com/far:1"}, "near": {"image": "localhost:5000/near:1", "hostPorts": [5000]}});
        cluster.up_pools("p.yaml", pools, "").exits(1).says(&["is offline", "up --online", "Nothing was changed"]);
        cluster
            .up_pools("far.yaml", json!({"far": {"image": "registry.example.com/far:1"}}), "")
            .exits(1)
            .says(&["ErrImageNeverPull"]);

        up("--online", "").ok().says(&["is updated"]);
        cluster.k3d("sandbox up -f p.yaml --verbose").ok().says(&["enforced: the gateway refuses near-"]);
        for pool in ["far", "near"] {
            assert_eq!(cluster.shell_in(pool, "cat /name"), format!("{pool}\n"));
        }

        let proxy = Site::start(cluster, "127.0.0.1", 8080);
        up("", "http://me:pass%40word@127.0.0.1:8080").ok().says(&["is updated"]);
        up("", "http://me:pass%40word@127.0.0.1:8080").ok().says(&["already up"]);
        let pools = json!({"proxied": {"image": "registry.example.com/proxied:1", "allow": ["registry.example.com"]}});
        cluster.up_pools("q.yaml", pools, "").ok();
        let login = BASE64_STANDARD.encode("me:pass@word");
        assert!(proxy.requests().starts_with(&format!("CONNECT registry.example.com:443 Basic {login}\n")));
        // A sandbox's own connection goes to the address that was judged.
        let connect =
            r"{ printf 'CONNECT registry.example.com:443 HTTP/1.1\r\n\r\n'; sleep 2; } | nc 10.42.0.1 3128 | head -n 1";
        assert!(cluster.shell_in("proxied", &format!("cat /name; {connect}")).starts_with("proxied\nHTTP/1.1 200"));
        assert!(proxy.requests().ends_with(&format!("CONNECT {PUBLIC}:443 Basic {login}\n")));
        let shown =
            run(&mut cluster.inside("sh -c 'find /var/log -type f -exec cat {} +; cat /proc/[0-9]*/cmdline'")).stdout;
        assert!(shown.contains("proxied") && !shown.contains("pass%40word") && !shown.contains(&login));
    });
}

/// bcrypt of `open-sesame`.
const HTPASSWD: &str = "me:$2b$04$UYvKqU7MJtq1.AX04mFDFO/bhKNCHpwM4zLzHUCilRbAoHjWAt4Kq\n";

#[test]
fn the_node_pulls_with_the_users_docker_login_also_with_its_state_on_overlayfs() {
    on_own_machine(|cluster| {
        let auth = json!({"auth": {"htpasswd": {"realm": "test", "path": cluster.write("htpasswd", HTPASSWD)}}});
        let _registries = [registry(cluster, "127.0.0.1:5000", json!({})), registry(cluster, "127.0.0.1:5001", auth)];
        run(cluster.tool("sh", "-c").args([PUSH, "sh", "stored", "helped", "forgotten"])).ok();
        // As in a CI job's container.
        let overlay =
            "mkdir -p state low up work && mount -t overlay -o lowerdir=low,upperdir=up,workdir=work overlay state";
        run(cluster.tool("sh", "-c").arg(overlay)).ok();
        let is_pulled = |image: &str| {
            let container = json!({"name": "own", "image": format!("localhost:5001/{image}:1"), "command": ["true"]});
            let spec = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
            cluster.apply(&[fixtures::merged(fixtures::pod("default", image), spec)]);
            let status = || cluster.get(&format!("pod {image}"))["status"].to_string();
            eventually("the pull", || {
                ["Succeeded", "no basic auth", "401 Unauthorized"].iter().any(|end| status().contains(end))
            });
            status().contains("Succeeded")
        };
        let login = BASE64_STANDARD.encode("me:open-sesame");
        let up_with = |config: Value| {
            cluster.write(".docker/config.json", format!("\u{feff}{config}"));
            let path = format!("{}:{}", cluster.path("bin").display(), search_path().display());
            let ran = run(cluster.command("up --driver local").env("PATH", path)).ok();
            assert!(!ran.all().contains(&login) && !ran.all().contains("sesame"), "{}", ran.all());
            ran
        };

        up_with(json!({"auths": {"localhost:5001": {"auth": login}}}));
        assert!(is_pulled("stored"));
        up_with(json!({"auths": login})).says(&["is no Docker config", "is updated"]);
        assert!(!is_pulled("forgotten"));
        let helper = r#"[ "$1 $(cat)" = 'get localhost:5001' ] && echo '{"Username": "me", "Secret": "open-sesame"}'"#;
        script(&cluster.path("bin/docker-credential-vault"), helper);
        let with_helper = json!({"credsStore": "vault", "auths": {"localhost:5001": {}, "gone.example.com": {}}});
        up_with(with_helper.clone()).says(&["no login to gone.example.com"]);
        up_with(with_helper).says(&["already up"]);
        assert!(is_pulled("helped"));

        let logs = run(cluster.tool("sh", "-c").arg("find state/clusters/*/log -type f -exec cat {} +")).ok().stdout;
        let shown = logs + &cluster.kubectl("get secrets,pods,events -A -o json");
        assert!(shown.contains("helped") && !shown.contains(&login) && !shown.contains("sesame"));
        cluster.k3d("down").ok();
        run(&mut cluster.tool("umount", "state")).ok();
    });
}
