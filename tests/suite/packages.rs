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
    like.env("PIP_FIND_LINKS", tools().join("wheels"));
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
    source_only(&folder, "source", &format!("open({:?}, 'w')", home.path("ran")));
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
        build("source").exits(1).says(&["no wheel", "built in a sandbox", "k3d-gpu up"]);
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
    let cluster = SharedCluster::empty();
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

    up(&format!("one @ {}/one/one-1.0-py3-none-any.whl?token=hush", index.url)).ok();
    let frozen = cluster.shell_in("data", "pip freeze");
    assert!(frozen.contains("one==1.0") && !frozen.contains("hush"), "{frozen}");
    assert!(!cluster.kubectl("get sandboxtemplates,sandboxwarmpools,pods,events -A -o json").contains("hush"));
}

#[test]
fn k3d_imports_the_image_and_any_other_cluster_is_offered_image_build() {
    let cluster = SharedCluster::with_controller();
    wheel(&cluster.path("index"), "one", "");
    cluster.write("p.yaml", "pools: {data: {packages: [one]}}");
    let with_index = |mut command: std::process::Command| {
        command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", cluster.path("index/one"));
        command.env("K3D_GPU_CACHE_DIR", cluster.path("cache"));
        command
    };
    let runtime = cluster.builtin().runtime;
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

    // For a user who may not use Docker, a pod runs the node's ctr.
    cluster.write("fail-list", "permission denied while trying to connect to the Docker daemon socket");
    cluster.kubectl(&format!("label {node} k3d-gpu.io/driver=k3d"));
    cluster.kubectl(&format!("annotate {node} k3d-gpu.io/runtime-image={runtime}"));
    wheel(&cluster.path("index"), "two", "");
    cluster.write("p.yaml", "pools: {data: {packages: [two]}}");
    let mut up = with_index(k3d.command("sandbox up --adopt -f p.yaml --kubeconfig real-kubeconfig"));
    run(up.env("PIP_FIND_LINKS", cluster.path("index/two"))).ok();
    assert_eq!(cluster.shell_in("data", "two"), "two\n");
}

/// One user, who has one cache for all projects.
struct Builder(Cluster);

struct Built {
    name: String,
    /// The layer of packages as text, with the image's configuration.
    content: String,
}

impl Builder {
    fn try_build(&self, project: &str, list: &str, variables: &[(&str, &str)]) -> Ran {
        self.0.write(&format!("{project}/requirements.txt"), list);
        self.0.write(&format!("{project}/p.yaml"), "pools: {data: {requirements: requirements.txt}}");
        let mut command = self.0.command(&format!("image build -f {project}/p.yaml data -o data.tar -o json"));
        run(command.env("K3D_GPU_CACHE_DIR", self.0.path("cache")).envs(variables.iter().copied()))
    }

    #[track_caller]
    fn build(&self, project: &str, list: &str, variables: &[(&str, &str)]) -> Built {
        let ran = self.try_build(project, list, variables).ok();
        let read = "tar -xOf data.tar $(tar -tf data.tar | tail -n 3)";
        let content = run(self.0.tool("sh", "-c").arg(read)).ok().stdout + &ran.all();
        Built { name: text(&ran.json()["image"]).into(), content }
    }

    /// `build` is called for one team and then for another, and each must get its own code under a name of its own.
    #[track_caller]
    fn tells_apart(&self, case: &str, build: impl Fn(&str) -> Built) {
        let names = TEAMS.map(|team| {
            let built = build(team);
            assert!(built.content.contains(&format!("print('code of {team}')")), "{case}: {team} got other code");
            built.name
        });
        assert_ne!(names[0], names[1], "{case}");
    }
}

const TEAMS: [&str; 2] = ["alpha", "omega"];

fn wheel_of(team: &str, folder: &std::path::Path, name: &str) {
    wheel_saying(folder, name, &format!("code of {team}"), "");
}

#[test]
fn an_images_name_and_cache_key_cover_local_wheels_however_they_are_named() {
    let builder = Builder(Cluster::planned());
    let home = &builder.0;
    // The wheel's path stays the same, and each case has a package of its own.
    let case = |name: &str, list: &str, variables: &[(&str, &str)]| {
        builder.tells_apart(name, |team| {
            wheel_of(team, &home.path(&format!("{name}/wheels/{name}")), name);
            builder.build(name, list, variables)
        });
    };
    let in_project = |team: &str| {
        wheel_of(team, &home.path(&format!("{team}/my wheels")), "tool");
        builder.build(team, "--no-index\n--find-links 'my wheels'\ntool", &[("PIP_NO_INDEX", "1")])
    };
    builder.tells_apart("two projects", in_project);
    let name = in_project("alpha").name;
    run(&mut home.tool("cp", "-r alpha checkout")).ok();
    home.write("checkout/my wheels/notes.txt", "");
    let variables = [("PIP_NO_INDEX", "1"), ("PIP_CACHE_DIR", "/tmp"), ("UV_HTTP_TIMEOUT", "9")];
    assert_eq!(builder.build("checkout", "--no-index\n-f 'my wheels'\ntool", &variables).name, name);

    case(
        "path",
        "path @ file://${HERE}/path/wheels/path/path-1.0-py3-none-any.whl",
        &[("HERE", home.path("").to_str().unwrap())],
    );
    case("pipvar", "pipvar", &[("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", "absent wheels/pipvar")]);
    case("uvvar", "--no-index\nuvvar", &[("UV_FIND_LINKS", "wheels/uvvar")]);
    home.write("project/pyproject.toml", "[tool.uv]\nno-index = true\nfind-links = ['wheels/project']");
    case("project", "project", &[]);
    home.write(
        "bound/constraints.txt",
        format!("bound @ file://{}", home.path("bound/wheels/bound/bound-1.0-py3-none-any.whl").display()),
    );
    case("bound", "--no-index\nbound", &[("UV_CONSTRAINT", "constraints.txt")]);
    home.write("index/wheels/index/index.html", "<a href='index-1.0-py3-none-any.whl'>index-1.0-py3-none-any.whl</a>");
    case("index", &format!("-i file://{}\nindex", home.path("index/wheels").display()), &[]);

    let hidden = format!("path @ file://{}", home.path("path/wheels/path/path-1.0-py3-none-any.whl").display());
    wheel_saying(&home.path("top"), "top", "top", &hidden);
    builder.try_build("top", "-f .\ntop", &[("PIP_NO_INDEX", "1")]).exits(1).says(&["add it to the list"]);
    builder.build("top", &format!("-f .\ntop\n{hidden}"), &[("PIP_NO_INDEX", "1")]);

    home.write(".config/pip/pip.conf", "[global]\nno-index = true\n[install]\nfind-links =\n  absent\n  wheels/conf\n");
    case("conf", "conf", &[]);
}

#[test]
fn an_images_name_and_cache_key_cover_indexes_and_logins_and_give_no_login_away() {
    let builder = Builder(Cluster::planned());
    let home = &builder.0;
    for team in TEAMS {
        for name in ["open", "login", "named", "netrc"] {
            wheel_of(team, &home.path(&format!("index/{team}/{name}")), name);
        }
    }
    let open = Index::serve(&home.path("index"));
    builder.tells_apart("two indexes", |team| {
        home.write(".config/uv/uv.toml", format!("[[index]]\nurl = '{}/{team}'\ndefault = true", open.url));
        builder.build("p", "open", &[])
    });
    fs::remove_file(home.path(".config/uv/uv.toml")).unwrap();
    builder.tells_apart("two pages of links", |team| {
        builder.build("p", "--no-index\nopen", &[("UV_FIND_LINKS", &format!("{}/{team}/open/", open.url))])
    });

    let index = Index::serve_by_password(&home.path("index"));
    let with_login = |team: &str| {
        builder.build("p", "login", &[("PIP_INDEX_URL", &index.url.replace("//", &format!("//me:{team}@")))])
    };
    builder.tells_apart("two logins", with_login);
    let named = format!("corp={}", index.url);
    builder.tells_apart("two passwords in variables", |team| {
        let variables =
            [("UV_DEFAULT_INDEX", &*named), ("UV_INDEX_CORP_USERNAME", "me"), ("UV_INDEX_CORP_PASSWORD", team)];
        builder.build("p", "named", &variables)
    });
    builder.tells_apart("two .netrc files", |team| {
        home.write(".netrc", format!("machine 127.0.0.1 login me password {team}"));
        builder.build("p", &format!("-i {}\nnetrc", index.url), &[])
    });
    fs::remove_file(home.path(".netrc")).unwrap();

    let requests = index.requests();
    let name = with_login("alpha").name;
    assert_eq!(index.requests(), requests);
    // Another user who guesses the password cannot tell so from the name.
    fs::remove_dir_all(home.path("state")).unwrap();
    assert_ne!(with_login("alpha").name, name);
}

#[test]
fn no_token_of_a_wheels_url_gets_into_an_image_or_the_output() {
    let builder = Builder(Cluster::planned());
    let folder = builder.0.path("index/hush-path");
    fs::create_dir_all(&folder).unwrap();
    let index = Index::serve(&builder.0.path("index"));
    let url = |name: &str| {
        let server = index.url.replace("//", "//hush-user@");
        format!("{server}/hush-path/{name}-1.0-py3-none-any.whl?token=hush-query")
    };
    for (name, variable) in [("bypip", "PIP_NO_INDEX"), ("byuv", "UV_NO_PROGRESS")] {
        let variables = [(variable, "1"), ("PIP_RETRIES", "0"), ("TOKEN", "hush-variable")];
        let needed = format!("{name}2");
        wheel_saying(&folder, &needed, "needed", "");
        wheel_saying(&folder, name, "top", &format!("{needed} @ {}", url(&needed)));
        let built = builder.build("p", &format!("{name} @ {}&more=${{TOKEN}}", url(name)), &variables);
        assert!(built.content.contains("print('needed')") && !built.content.contains("hush"), "{name}");
        for list in
            [format!("absent @ {}", url("absent")), format!("-r {}", url("list")), format!("{name} {}", url(name))]
        {
            let failed = builder.try_build("p", &list, &variables).exits(1);
            assert!(!failed.all().contains("hush"), "{}", failed.all());
        }
    }
}

#[test]
fn pip_and_uv_take_the_same_versions_say_which_and_place_a_wheels_data() {
    let builder = Builder(Cluster::planned());
    let folder = builder.0.path("p/wheels");
    for (name, version) in
        [("old", "0.9"), ("held", "1.0"), ("held", "2.0"), ("early", "1.0"), ("early", "2.0rc1"), ("unused", "1.0")]
    {
        wheel_of_version(&folder, name, version, name, "");
    }
    for name in ["old", "held"] {
        builder.0.write(&format!("p/wheels/{name}-3.0.tar.gz"), "");
    }
    builder.0.write("p/limits.txt", "held==1.0\nunused<2");
    let list = "# as an old Mac saves it\r--no-index\r--find-links ./wheels\r--pre\r-c limits.txt\rold\rheld\rearly";
    for variable in ["PIP_NO_INDEX", "UV_NO_PROGRESS"] {
        // The second time, the layer is in the cache.
        for _ in 0..2 {
            let said = builder.try_build("p", list, &[(variable, "1")]).ok();
            let said = said.says(&["installed early 2.0rc1, held 1.0, old 0.9\n", "old 0.9 is old: 3.0 has no wheel"]);
            assert_eq!(said.stderr.matches("is old").count(), 1, "{variable}");
        }
        let listing = run(builder
            .0
            .tool("sh", "-c")
            .arg("tar -xOf data.tar $(tar -tf data.tar | grep tar$ | tail -n 1) | tar -t"));
        assert!(!listing.ok().says(&["usr/local/share/old/data\n", "usr/local/bin/old\n"]).stdout.contains("lock"));
    }
}

#[test]
fn nbconvert_finds_its_templates() {
    let cluster = SharedCluster::with_controller();
    cluster.write("p.yaml", "pools: {data: {packages: [nbconvert], replicas: 0}}");
    run(cluster.command("sandbox up -f p.yaml").env("UV_OFFLINE", "1").env("UV_FIND_LINKS", tools().join("wheels")))
        .ok();
    let convert = r#"echo '{"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}' >n.ipynb
        jupyter nbconvert --to html n.ipynb; head -c 15 n.html"#;
    assert_eq!(cluster.shell_in("data", convert), "<!DOCTYPE html>");
}
