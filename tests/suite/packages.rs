//! Pools with Python packages, from indexes that the tests start and folders that they fill.

use std::fs;

use crate::support::{fixtures::*, k3d::*, user::User, wheels::*, *};

#[test]
fn the_readmes_example_turns_a_csv_into_a_png_for_a_user_who_is_not_root() {
    let cluster = Cluster::planned();
    let user = User::new();
    user.sudo(&mut cluster.command("up --driver local --offline")).ok();
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let block = |language: &str| {
        let section = readme.split_once("## Real work").unwrap().1;
        section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
    };
    let home = user.home.path();
    fs::write(home.join("sandboxes.yaml"), block("yaml")).unwrap();
    fs::write(home.join("sales.csv"), "month,sales\n1,3\n2,5\n3,4\n").unwrap();
    let mut like = user.command("sh", "");
    like.env("K3D_GPU_CLUSTER", &cluster.name).env("PIP_NO_INDEX", "1");
    like.env("PIP_FIND_LINKS", k3d_gpu::host::programs::tools().join("wheels"));
    let mut shell = pasted(&like, &format!("set -e; PATH=$PWD:$PATH\n{}", block("sh")));
    run(std::os::unix::process::CommandExt::uid(&mut shell, user.id))
        .ok()
        .says(&["installing the packages of pool data"]);
    assert!(fs::read(home.join("sales.png")).unwrap().starts_with(b"\x89PNG"));
    eventually("no loader", || cluster.list("pod -n kube-system").is_empty());
}

#[test]
fn only_wheels_are_installed_by_pip_and_by_uv_and_no_login_shows() {
    let home = Cluster::planned();
    let folder = home.path("index");
    wheel(&folder, "top", "base");
    wheel(&folder, "base", "");
    source_only(&folder, "source", &home.path("ran"));
    let index = Index::serve(&folder);
    wheel(&folder, "sneaky", &format!("source @ {}/source/source-1.0.tar.gz", index.url));
    let url = index.url.replace("//", "//me:hush-hush@");
    for (variable, installers_word) in
        [("PIP_INDEX_URL", "No matching distribution"), ("UV_DEFAULT_INDEX", "No solution found")]
    {
        let build = |package: &str| {
            home.write("p.yaml", format!("pools: {{data: {{packages: [{package}]}}}}"));
            let mut command = home.command("image build -f p.yaml data -o data.tar -o json");
            let ran = run(command.env(variable, &url).env("K3D_GPU_CACHE_DIR", home.path(variable)));
            assert!(!ran.all().contains("hush-hush"), "{}", ran.all());
            ran
        };
        build("absent").exits(1).says(&["pool data", "absent", installers_word]);
        build("source").exits(1).says(&["source", "wheel"]);
        build("sneaky").exits(1);
        assert!(!home.path("ran").exists() && !home.path("data.tar").exists(), "{variable}");

        let image = build("top").ok().json()["image"].take();
        let listing =
            "tar -xOf data.tar manifest.json; tar -xOf data.tar $(tar -tf data.tar | grep tar$ | tail -n 1) | tar -t";
        run(home.tool("sh", "-c").arg(listing)).ok().says(&[text(&image), "/base.py", "/top.py", "usr/local/bin/top"]);
        let requests = index.requests();
        build("top").ok();
        assert_eq!(index.requests(), requests);
        fs::remove_file(home.path("data.tar")).unwrap();
    }
}

#[test]
fn packages_are_loaded_once_and_a_missing_one_is_named_before_any_write() {
    let cluster = Cluster::up();
    let folder = cluster.path("index");
    ["one", "two", "later"].iter().for_each(|name| wheel(&folder, name, ""));
    let index = Index::serve(&folder);
    cluster.write(".config/pip/pip.conf", format!("[global]\nindex-url = {}\n", index.url));
    let up = |packages: &str| {
        cluster.write("team/requirements.txt", packages);
        cluster.write("team/p.yaml", "pools: {data: {requirements: requirements.txt}}");
        run(cluster.command("sandbox up -f team/p.yaml").env("K3D_GPU_CACHE_DIR", cluster.path("cache")))
    };
    assert_eq!(cluster.writes_during(|| drop(up("one\nabsent").exits(1).says(&["absent"]))), [""; 0]);
    up("one\ntwo").ok();
    assert_eq!(cluster.shell_in("data", "one; python3 -c 'import two'"), "one\n");
    cluster.k3d("sandbox pools").ok().says(&["built-in with one, two"]);

    fs::remove_dir_all(cluster.path("cache")).unwrap();
    let requests = index.requests();
    assert_eq!(cluster.writes_during(|| drop(up("two # in another order\r\none").ok())), [""; 0]);
    assert!(index.requests() == requests && !cluster.path("cache").exists());

    let wheel = "index/later/later-1.0-py3-none-any.whl";
    let install =
        format!("sandbox run --upload {wheel} -- sh -c 'pip install -q --no-index *.whl && which later && later'");
    assert_eq!(cluster.k3d(&install).ok().stdout, "/tmp/.local/bin/later\nlater\n");

    let image = || text(&cluster.k3d("sandbox pools -o json").ok().json()["pools"][0]["image"]).to_owned();
    let earlier = image();
    cluster.k3d(&format!("image rm {earlier} -o json")).exits(1).lists("problems", &["in-use SandboxTemplate data"]);
    up("two").ok().says(&["packages   one, two -> two"]);
    eventually("an unused image", || cluster.k3d(&format!("image rm {earlier}")).code == Some(0));
    assert!(!cluster.k3d("image ls").ok().says(&[&image()]).stdout.contains(&earlier));
    up("one\ntwo").ok();
    assert_eq!(cluster.shell_in("data", "one"), "one\n");
}

#[test]
fn k3d_imports_the_image_and_any_other_cluster_is_offered_image_build() {
    let cluster = Cluster::up();
    wheel(&cluster.path("index"), "one", "");
    cluster.write("p.yaml", "pools: {data: {packages: [one]}}");
    let with_index = |mut command: std::process::Command| {
        command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", cluster.path("index/one"));
        command.env("K3D_GPU_CACHE_DIR", cluster.path("cache"));
        command
    };
    // It now shows nothing of k3d-gpu's.
    let node = format!("node {}", name(&cluster.node()));
    cluster.k3d("sandbox up --cpu 100m --replicas 0").ok();
    cluster.kubectl(&format!("label {node} k3d-gpu.io/driver-"));
    cluster.kubectl(&format!("annotate {node} k3d-gpu.io/runtime-image-"));
    let refusal = refused(&cluster, "sandbox up --adopt -f p.yaml").says(&["cannot load images"]);
    let offered = refusal.json()["waysOut"][0][0].take();
    assert_eq!(offered, "k3d-gpu image build -f p.yaml data -o data.tar");
    cluster.paste(&with_index(cluster.command("")), text(&offered)).ok();

    // As if pushed to a registry, under another name.
    let rename = r#"mkdir x && cd x && tar -xf ../data.tar && sed -i 's|localhost[^"]*|example.com/data:1|' manifest.json && tar -cf ../pushed.tar *"#;
    run(cluster.tool("sh", "-c").arg(rename)).ok();
    cluster.k3d("image import pushed.tar").ok();
    cluster.up_pools("own.yaml", json!({"own": {"image": "example.com/data:1"}}), "--adopt").ok();
    assert_eq!(cluster.shell_in("own", "one; curl -s localhost:8888/exists/"), "one\n{\"exists\":true,\"path\":\"\"}");

    let k3d = K3d::lending(&cluster);
    cluster.write("list", listed_as_ours(1));
    cluster.write("calls", "");
    run(&mut with_index(k3d.command("sandbox up --adopt -f p.yaml --no-wait"))).ok();
    assert!(matches!(&k3d.changing_calls()[..], [only] if only.starts_with("image import --cluster gpu")));
    k3d.run("image ls").ok().says(&["example.com/a:1", "1.5 MiB"]);
    k3d.run("image rm example.com/a:1").ok();
    assert_eq!(
        k3d.changing_calls(),
        ["k3d-gpu-server-0 ctr --namespace=k8s.io images rm --sync example.com/a:1 sha256:22"]
    );
}
