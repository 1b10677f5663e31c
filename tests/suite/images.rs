//! The built-in image, and images of any other kind.

use crate::support::{fixtures::*, internet::on_own_machine, *};

/// `fill` is a shell line that puts files in the current folder. Like most images, this one's command ends at once.
pub fn import(cluster: &Cluster, tag: &str, fill: &str) {
    let config = json!({"Cmd": ["sh"], "Env": ["PATH=/bin"]});
    let build = format!(
        r#"set -e; rm -rf root; mkdir -p root/bin root/app; echo shipped >root/app/note; (cd root; {fill})
        tar -cf layer.tar -C root .
        echo '{{"architecture":"'$(dpkg --print-architecture)'","os":"linux","config":{config},"rootfs":{{"type":"layers","diff_ids":["sha256:'$(sha256sum <layer.tar | cut -c-64)'"]}}}}' >config.json
        echo '[{{"Config":"config.json","RepoTags":["{tag}"],"Layers":["layer.tar"]}}]' >manifest.json
        tar -cf image.tar manifest.json config.json layer.tar"#
    );
    run(cluster.tool("sh", "-c").arg(build)).ok();
    cluster.k3d("image import image.tar").ok();
}

/// As Alpine: busybox, and no glibc.
const BUSYBOX: &str =
    "cp /bin/busybox bin; for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done";
pub const SHELL_ALONE: &str = "cp /bin/sh bin; cp --parents $(ldd /bin/sh | grep -o '/[^ ]*') .";

const SDK: &str = r#"import sys
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig
client = SandboxClient(connection_config=SandboxDirectConnectionConfig(api_url=sys.argv[1]))
for pool in sys.argv[2:]:
    sandbox = client.create_sandbox(pool, namespace="agent-sandbox")
    answer = sandbox.commands.run("mkdir e && echo hi > f")
    print(pool, [entry.name for entry in sandbox.files.list(".")], answer.stderr.strip())
    sandbox.terminate()"#;

fn copies_both_ways(cluster: &Cluster, pool: &str) {
    let kept = cluster.k3d(&format!("sandbox run --pool {pool} --keep")).ok().stdout.trim().to_owned();
    cluster.write("project/in", pool);
    cluster.k3d(&format!("sandbox cp project {kept}:/app")).ok();
    let line = r#"read -r note <../note; read -r name <in; echo "$note $name $WORD" >out"#;
    run(cluster.command(&format!("sandbox exec {kept} -e WORD=given -w project -- sh -c")).arg(line)).ok();
    cluster.k3d(&format!("sandbox cp {kept}:project/out .")).ok();
    assert_eq!(std::fs::read_to_string(cluster.path("out")).unwrap(), format!("shipped {pool} given\n"));
    cluster.k3d(&format!("sandbox exec {kept} --timeout 5s -- sh -c 'while :; do :; done'")).exits(124);
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
}

#[test]
fn any_image_with_sh_runs_copies_and_serves_the_sdk() {
    let cluster = SharedCluster::with_sandboxes("");
    let git = "cp /usr/bin/git bin; cp --parents $(ldd /usr/bin/git | grep -o '/[^ ]*') .; mkdir etc; printf root:x:0:0::/:/bin/sh >etc/passwd";
    import(&cluster, "docker.io/library/small:1", BUSYBOX);
    import(&cluster, "example.com/git:1", &format!("{BUSYBOX}; {git}"));
    let has_a_name = || {
        let line = "id; id root; git init -q a; git -C a commit -q --allow-empty -m one; git -C a log --format=%an";
        let said = cluster.shell_in("git", line);
        assert!(said.starts_with("uid=1000(sandbox) gid=61000(k3d-gpu)") && said.contains("uid=0(root)"), "{said}");
        assert!(said.ends_with("\nsandbox\n"), "{said}");
    };
    import(&cluster, "example.com/shell:1", SHELL_ALONE);
    let with_git = json!({"image": "example.com/git:1", "replicas": 0});
    let pools = json!({"small": {"image": "small:1"}, "git": with_git, "shell": {"image": "example.com/shell:1"}, "own": {}, "split": {"shell": false}});
    cluster.up_pools("p.yaml", pools, "").ok();
    copies_both_ways(&cluster, "small");
    has_a_name();
    copies_both_ways(&cluster, "shell");
    let mut proxy = Background::start(&mut cluster.command("sandbox proxy --port 0"));
    let python = tools().join("sdk/bin/python");
    let answers =
        run(cluster.tool(python, "-c").args([SDK, &proxy.first_line(), "small", "own", "split", "python-ecores"]));
    let unsplit = "['&&', '>', 'e', 'echo', 'f', 'hi'] [&& met no shell";
    answers.ok().says(&[
        "small ['e', 'f', 'note'] \n",
        "own ['e', 'f'] \n",
        &format!("split {unsplit}"),
        "ecores ['e', 'f'] \n",
    ]);

    let images = cluster.k3d("image ls -o json").ok().json()["images"].take();
    assert_eq!([&images[0]["name"], &images[0]["usedBy"][0]["name"]], ["docker.io/library/small:1", "small"]);
    cluster.k3d("image rm small:1").exits(1).says(&["SandboxTemplate agent-sandbox/small", "Nothing was changed"]);
    cluster.k3d(&format!("image rm {PAUSE}")).exits(1).says(&["the cluster's own"]);
    cluster.k3d("image rm absent").exits(1).says(&["no image docker.io/library/absent:latest"]);

    // The same image ends at once as the pool of the flags, which must serve a port.
    cluster.k3d("sandbox up --cpu 200m --image small:1").exits(1).says(&["pool file"]);
    cluster.k3d("sandbox run -- python3 -c pass").ok();

    // As on a cluster that lacks the built-in images.
    cluster.kubectl(&format!("annotate node {} k3d-gpu.io/runtime-image-", name(&cluster.node())));
    cluster
        .up_pools("p.yaml", json!({"small": {"image": "small:1"}, "git": with_git}), "--adopt")
        .ok()
        .says(&["the SDK works only if"]);
    copies_both_ways(&cluster, "small");
    has_a_name();
}

#[test]
fn the_built_in_image_is_an_ordinary_linux_for_python() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.keep();
    let libraries = "stdc++ gcc_s z gomp GL X11 Xext Xrender ICE SM glib-2.0 gobject-2.0 gthread-2.0 resolv m";
    let load = format!(
        "python3 -c 'import ctypes, ctypes.util as u; print(all(u.find_library(n) and ctypes.CDLL(u.find_library(n)) for n in \"{libraries}\".split()))'"
    );
    let commit = "git init -q a; git -C a commit -q --allow-empty -m one";
    let shared = "python3 -c 'from multiprocessing.shared_memory import *; m = SharedMemory(None, True, 200 << 20); \
                  m.buf[:] = bytes([1]) * m.size; print(m.size >> 20); m.unlink()'";
    for (line, expected) in [
        ("echo needle >f; grep -rlZ needle . | tr '\\0' '|'", "./f|"),
        (
            "for name in ls /bin/sed find xargs tar diff; do $name --version | grep -c -m 1 GNU; done | tr -d '\\n'",
            "111111",
        ),
        ("bash -c 'list=(a b); echo ${list[1]}'", "b"),
        (&load, "True"),
        (
            "mkdir /var/tmp/a /workspace/a /large_tool_results /home/user /mnt/data; mv /etc /old 2>&- || echo kept",
            "kept",
        ),
        (shared, "200"),
        (
            "head -c 2G /dev/zero 2>&1 >/dev/shm/all | grep -o 'No space'; du -m /dev/shm/all; rm /dev/shm/all",
            "No space\n896\t/dev/shm/all",
        ),
        ("python3 -c 'import grp; print(grp.getgrgid(1000)[0], grp.getgrgid(61000)[0])'", "sandbox k3d-gpu"),
        ("TZ=Asia/Tokyo date -d @0 +%H", "09"),
        ("python3 -c 'import zoneinfo; print(zoneinfo.ZoneInfo(\"Europe/Paris\"))'", "Europe/Paris"),
        ("python3 -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()) > 50)'", "True"),
        (
            "python3 -c 'import bz2, curses, getpass, locale, lzma, readline, sqlite3, uuid; print(getpass.getuser(), locale.setlocale(6, \"\"))'",
            "sandbox C.UTF-8",
        ),
        (
            "python3 -c 'import multiprocessing as m, socket; print(m.Pool(2).map(abs, [-1]), socket.getservbyname(\"https\"))'",
            "[1] 443",
        ),
        ("python3 -m venv v && v/bin/pip --version | cut -c-3", "pip"),
        (&format!("{commit}; git clone -q file://$PWD/a b; git -C b log --format=%s"), "one"),
        ("git ls-remote http://localhost:8888/x 2>&1 | grep -o 'not found'", "not found"),
        ("curl -s -o /dev/null -w '%{http_code}' localhost:8888", "200"),
    ] {
        assert_eq!(
            run(cluster.command(&format!("sandbox exec {kept} -- sh -ec")).arg(line)).ok().stdout.trim(),
            expected,
            "{line}"
        );
    }
    // Linux takes 128 KiB in one word, and more in all.
    let word = "it's \"é\"\n".repeat(12_000);
    let mut long = cluster.command(&format!(r#"sandbox exec {kept} -e A=1 -- sh -c 'printf %s "$A" "$@"; cat' sh"#));
    assert!(run_with(long.args([&word; 5]), b"typed").ok().stdout == format!("1{}typed", word.repeat(5)));
}

#[test]
fn the_cache_keeps_the_systems_layer_and_a_damaged_or_closed_one_does_no_harm() {
    let home = Cluster::planned();
    home.write("p.yaml", "pools: {plain: }");
    let build = |cache: &str| {
        run(home.command("image build -f p.yaml plain -o plain.tar").env("K3D_GPU_CACHE_DIR", home.path(cache))).ok();
        run(&mut home.tool("sha256sum", "plain.tar")).ok().stdout
    };
    let layer = || home.path("cache/layers").read_dir().unwrap().next().unwrap().unwrap();
    let inode = || std::os::unix::fs::DirEntryExt::ino(&layer());
    let first = build("cache");
    let held = (inode(), std::fs::File::options().write(true).open(layer().path()).unwrap());
    assert_eq!((build("cache"), inode()), (first.clone(), held.0));
    held.1.set_len(1000).unwrap();
    assert_eq!(build("cache"), first);
    assert_ne!(inode(), held.0);
    assert_eq!(build("p.yaml/no-folder"), first);
}

#[test]
fn only_what_every_user_may_read_goes_into_the_built_in_image() {
    // It gives the test mounts of its own.
    on_own_machine(|home| {
        home.write("p.yaml", "pools: {plain: }");
        let shell = |line: &str| run(home.tool("sh", "-ec").arg(line)).ok().stdout;
        shell(
            r#"top=/usr/share/git-core/templates; mount -t tmpfs -o mode=755 none $top; cd $top; umask 022
            mkdir open closed; for file in open/plain later own closed/below; do echo "planted $file." >$file; done
            chmod 600 own; chmod 700 closed; ln -s own to-own; ln -s closed/below to-below; ln -s open/plain to-plain
            cd; echo 'planted program.' >program; chmod 700 program; mount --bind program /usr/bin/tsort
            echo 'planted data.' >data; chmod 640 data; mount --bind data /etc/services
            library=$(/usr/bin/python3 -c 'import os, wsgiref; print(os.path.dirname(wsgiref.__file__))')
            mount -t tmpfs -o mode=755 none $library; umask 077; echo 'planted module.' >$library/own.py"#,
        );
        let planted = || {
            run(home.command("image build -f p.yaml plain -o plain.tar").env("K3D_GPU_CACHE_DIR", home.path("cache")))
                .ok();
            shell("grep -aoE 'planted [a-z/]+[.]$' plain.tar | sort")
        };
        assert_eq!(planted(), "planted later.\nplanted open/plain.\nplanted open/plain.\n");
        shell("chmod 600 /usr/share/git-core/templates/later");
        assert_eq!(planted(), "planted open/plain.\nplanted open/plain.\n");
    });
}
