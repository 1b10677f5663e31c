//! What `run`, `exec` and `cp` report is what happened.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::support::{fixtures::*, *};

fn kill_kubelet(cluster: &Cluster) {
    // The search sees only the cluster's own PID namespace.
    run(&mut cluster.inside("sh -c 'kill -9 $(busybox pidof kubelet)'")).ok();
}

fn restart(cluster: &Cluster) {
    cluster.folder().init().unwrap().signal(Signal::SIGKILL);
    eventually("the cluster's end", || cluster.folder().init().is_none());
    cluster.k3d("up").ok();
}

/// The built-in runtime's files under another name, with its server in `/app` as upstream's has it.
fn import_image_with_server_in_app(cluster: &Cluster, tag: &str, with_shell: bool) {
    let pod = name(cluster.list("pod -n agent-sandbox").iter().find(|pod| is_ready(pod)).unwrap()).to_owned();
    let pack = format!(
        "kubectl exec {pod} -n {PROFILE} -- sh -c 'cd /; tar -cf - bin lib* etc/passwd usr/local/bin' >files.tar && tar -tf files.tar"
    );
    // On a busy node kubectl can lose the end of a command's output.
    eventually("a whole archive", || run(cluster.tool("sh", "-c").arg(&pack)).code == Some(0));
    let shell = if with_shell { "" } else { "rm root/bin/sh" };
    let config = json!({"Cmd": ["/app/server", "runtime"], "WorkingDir": "/app", "Env": ["PATH=/bin"]});
    let build = format!(
        r#"set -e; rm -rf root; mkdir -p root/app root/var/tmp; chmod 1777 root/var/tmp
        tar -xf files.tar -C root
        find root/bin -type l -exec ln -sf busybox {{}} \;
        mv root/usr/local/bin/k3d-gpu root/app/server; echo shipped >root/app/note; chown 1000 root/app; {shell}
        tar -cf layer.tar -C root .
        echo '{{"architecture":"'$(dpkg --print-architecture)'","os":"linux","config":{config},"rootfs":{{"type":"layers","diff_ids":["sha256:'$(sha256sum <layer.tar | cut -c-64)'"]}}}}' >config.json
        echo '[{{"Config":"config.json","RepoTags":["{tag}"],"Layers":["layer.tar"]}}]' >manifest.json
        tar -cf image.tar manifest.json config.json layer.tar"#
    );
    run(cluster.tool("sh", "-c").arg(build)).ok();
    cluster.k3d("image import image.tar").ok();
}

#[test]
fn a_command_whose_end_was_not_seen_is_no_success() {
    let cluster = Cluster::with_sandboxes("");
    let kept = cluster.keep();
    let mut running = Background::start(&mut cluster.command("sandbox run -- sh -c 'echo a; sleep 60; exit 3'"));
    assert_eq!(running.first_line(), "a");
    kill_kubelet(&cluster);
    running.finish().exits(125).says(&["cut short"]);

    // An archive that ends between two entries looks whole.
    let exec = |script: &str| cluster.command(&format!("sandbox exec {kept} -- sh -c '{script}'"));
    eventually("kubelet's return", || run(&mut exec("mkdir -p out; cd out; seq 50000 | xargs touch")).code == Some(0));
    let halt =
        "echo watching; until grep -qs . /proc/$(pidof tar)/comm; do :; done; sleep 0.05; kill -STOP $(pidof tar)";
    let mut halt = Background::start(&mut exec(halt));
    halt.first_line();
    let copy = Background::start(&mut cluster.command(&format!("sandbox cp {kept}:out out")));
    halt.finish().ok();
    kill_kubelet(&cluster);
    copy.finish().exits(1).says(&["nothing was written"]);
    assert!(!cluster.path("out").exists());
}

#[test]
fn the_memory_limit_is_named_and_a_plain_kill_is_not_taken_for_it() {
    let cluster = SharedCluster::with_sandboxes("--memory 96Mi");
    let too_much = r#"python3 -c "bytearray(b\"x\") * (300 << 20)""#;
    cluster.k3d(&format!("sandbox run -- {too_much}")).exits(137).says(&["memory limit of 96Mi"]);
    cluster.k3d(&format!("sandbox run -- sh -c '{too_much}; true'")).ok().says(&["memory limit of 96Mi"]);
    assert_eq!(cluster.k3d("sandbox run -- sh -c 'kill -9 $$'").exits(137).stderr, "");
}

#[test]
fn run_returns_when_the_command_does_with_all_that_it_wrote() {
    let cluster = SharedCluster::with_sandboxes("--replicas 2");
    let ran =
        cluster.k3d("sandbox run --timeout 40s -- sh -c 'sleep 600 & seq 200000; seq 200000 >&2; exit 4'").exits(4);
    let numbers: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(ran.stdout == numbers && ran.stderr == numbers);
    let kept = cluster.keep();
    let exec = |line: &str| cluster.k3d(&format!("sandbox exec {kept} --timeout 40s {line}"));
    assert_eq!(exec("-- sh -c 'sleep 600 & echo started'").ok().stdout, "started\n");
    assert_eq!(exec("-t -- sh -c 'echo started; exit 5'").exits(5).stdout, "started\r\n");
    exec(r#"-- sh -c 'trap "" TERM; kill 0; exit 6'"#).exits(6);
    exec(r#"-e PATH=/nowhere -e KEY=s3cret -- /bin/sh -c 'test "$KEY" = s3cret'"#).ok();
    assert_eq!(exec("-- ls -A /dev/shm").ok().stdout, "");

    // The byte that starts a sign is not held back for good.
    let mut echo = Background::start(cluster.command(&format!("sandbox exec {kept} -- cat")).stdin(Stdio::piped()));
    echo.child().stdin.as_mut().unwrap().write_all(b"\xff").unwrap();
    let mut echoed = [0];
    echo.child().stdout.as_mut().unwrap().read_exact(&mut echoed).unwrap();
    assert_eq!((echoed, echo.finish().ok().stdout.len()), ([0xff], 0));
}

#[test]
fn a_command_that_cannot_start_gets_a_plain_message() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.keep();
    let exec = |line: &str| cluster.k3d(&format!("sandbox exec {kept} -- {line}"));
    exec(r##"sh -c 'printf "#!/bin/sh\r\necho\r\n" >dos; printf "#! /bin/sh -e\necho ran" >fine; chmod +x dos fine'"##)
        .ok();
    assert_eq!(exec("./fine").ok().stdout, "ran\n");
    for (command, code, message) in [
        ("gcc", 127, "the sandbox has no such command"),
        ("cd", 127, "the sandbox has no such command"),
        ("/etc/passwd", 126, "the command is not executable"),
        ("/app", 126, "the command is not executable"),
        ("./dos", 127, "the sandbox lacks the interpreter in its first line, or that line ends in CRLF"),
    ] {
        assert_eq!(exec(command).exits(code).all(), format!("error: {command}: {message}\n"));
    }
}

#[test]
fn a_tree_with_folders_and_files_that_are_closed_is_copied() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.keep();
    let file = cluster.write("tree/closed/deep/file", "content");
    cluster.write("tree/.hidden", "");
    for (path, mode) in [(&*file, 0o000), (file.parent().unwrap(), 0o555), (&cluster.path("tree/closed"), 0o555)] {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    for (source, copy) in [("tree", "/app/tree"), ("tree", "/app/tree"), ("tree/.", "/app")] {
        cluster.k3d(&format!("sandbox cp {source} {kept}:/app")).ok();
        let read = format!("sandbox exec {kept} -- cat {copy}/closed/deep/file {copy}/.hidden");
        assert_eq!(cluster.k3d(&read).ok().stdout, "content");
    }
    assert_eq!(cluster.k3d(&format!("sandbox exec {kept} -- ls -A")).ok().stdout, ".hidden\nclosed\ntree\n");
}

#[test]
fn a_kept_sandbox_has_its_files_after_the_cluster_was_killed() {
    let cluster = Cluster::with_sandboxes("");
    let built_in = cluster.keep();
    import_image_with_server_in_app(&cluster, "example.com/served:1", true);
    cluster.k3d("sandbox up --cpu 200m --image example.com/served:1").ok();
    let other = cluster.keep();
    let exec = |kept: &str, script: &str| cluster.k3d(&format!("sandbox exec {kept} -- sh -c '{script}'")).ok();
    exec(&other, "grep -q shipped note && rm -f note");
    for kept in [&built_in, &other] {
        exec(kept, "echo 1 >/app/work; echo 2 >$HOME/settings; chmod 755 /app; mkdir /made; echo 3 >/made/file");
    }
    restart(&cluster);
    for kept in [&built_in, &other] {
        assert_eq!(exec(kept, "cat /app/work $HOME/settings /made/file; test ! -e note").all(), "1\n2\n3\n");
    }
    // As on a node with no overlayfs.
    let patch = json!({"spec": {"podTemplate": {"metadata": {"annotations": {"k3d-gpu.io/keeps-files": "false"}}}}});
    cluster.patch("sandboxtemplate python-ecores -n agent-sandbox", patch.clone());
    cluster.patch(&format!("sandbox {} -n agent-sandbox", cluster.pod_of(&built_in)), patch);
    eventually("the warning", || exec(&built_in, "true").stderr.contains("outside a volume are gone"));
}

#[test]
fn an_image_with_no_shell_still_runs_a_command() {
    let cluster = Cluster::with_sandboxes("");
    import_image_with_server_in_app(&cluster, "example.com/bare:1", false);
    cluster.k3d("sandbox up --cpu 200m --image example.com/bare:1").ok();
    assert_eq!(run_with(&mut cluster.command("sandbox run -- cat note -"), b"typed").ok().stdout, "shipped\ntyped");
    cluster.k3d("sandbox run -- gcc").exits(127).says(&["gcc: the sandbox has no such command"]);
    let mut running = Background::start(cluster.command("sandbox run -- cat note -").stdin(Stdio::piped()));
    assert_eq!(running.first_line(), "shipped");
    let _still_open = running.child().stdin.take();
    kill_kubelet(&cluster);
    running.finish().exits(125).says(&["cut short"]);
}

#[test]
fn a_kept_sandbox_that_has_lost_its_files_says_so() {
    let cluster = SharedCluster::with_sandboxes("--replicas 2");
    let (replaced, sound) = (cluster.keep(), cluster.keep());
    // As on a cluster that lacks the built-in images, where sandboxes have no volumes.
    let image = cluster.builtin().runtime;
    cluster.kubectl(&format!("annotate node {} k3d-gpu.io/runtime-image-", name(&cluster.node())));
    cluster.k3d(&format!("sandbox up --adopt --cpu 200m --image {image}")).ok();
    let restarted = cluster.keep();

    let pod = cluster.pod_of(&replaced);
    cluster.kubectl(&format!("delete pod {pod} -n {PROFILE}"));
    cluster.await_ready(&format!("pod {pod} -n {PROFILE}"));
    cluster.k3d(&format!("sandbox exec {restarted} -- sh -c 'kill 1; sleep 60'")).exits(125);
    let restarts = format!("pod {} -n {PROFILE}", cluster.pod_of(&restarted));
    eventually("a restart", || cluster.get(&restarts)["status"]["containerStatuses"][0]["restartCount"] == 1);
    cluster.await_ready(&restarts);
    for name in [&replaced, &pod, &restarted] {
        cluster.k3d(&format!("sandbox exec {name} -- true")).exits(125).says(&["are gone"]);
    }
    cluster.k3d(&format!("sandbox cp {replaced}:/app out")).exits(1).says(&["are gone"]);
    let listed = cluster.k3d("sandbox ls -o json").ok().says(&["are gone"]).json();
    for sandbox in items(&listed["sandboxes"]) {
        assert_eq!(sandbox["state"], if sandbox["name"] == sound { "Ready" } else { "FilesGone" });
    }
    cluster.k3d(&format!("sandbox rm {replaced} {restarted}")).ok();
}

#[test]
fn the_command_that_up_offers_and_the_manuals_kept_sandbox_work_when_pasted() {
    let cluster = SharedCluster::with_controller();
    let up = cluster.k3d(&format!("sandbox up --cpu 200m --cluster {}", cluster.name)).ok().stdout;
    let next = up.lines().last().unwrap().strip_prefix("Next: ").unwrap();
    assert_eq!(cluster.paste(cluster.command("").env_remove("K3D_GPU_CLUSTER"), next).ok().stdout, "42\n");

    let manual = std::fs::read_to_string(repository().join("docs/first-steps.md")).unwrap();
    let example = manual.split("```").find_map(|block| block.strip_prefix("sh\n").filter(|it| it.contains("--keep")));
    cluster.paste(&cluster.command(""), &format!("set -e\n{}", example.unwrap())).ok();
    assert_eq!(std::fs::read_to_string(cluster.path("demo/answer.txt")).unwrap(), "42\n");
}

#[test]
fn a_command_that_ends_while_input_still_comes_keeps_its_output_and_leaves_nothing() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.keep();
    // The race needs a busy node.
    let line = format!("seq 120 | xargs -P8 -I. sh -c 'yes | k3d-gpu sandbox exec {kept} -- head -1'");
    assert_eq!(cluster.paste(&cluster.command(""), &line).ok().stdout, "y\n".repeat(120));
    eventually("the end of each wrapper", || {
        let processes = cluster.k3d(&format!("sandbox exec {kept} -- ps -o comm")).ok().stdout;
        Vec::from_iter(processes.lines()) == ["COMMAND", "k3d-gpu", "k3d-gpu", "sh", "ps"]
    });
}

#[test]
fn a_slow_reader_gets_all_of_the_output_and_nothing_stays_behind() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.keep();
    let mut exec = cluster.command(&format!("sandbox exec {kept} -- sh -c 'head -c 20000000 /dev/zero; exit 3'"));
    let mut running = exec.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = running.stdout.take().unwrap();
    let mut count = 0;
    while let read @ 1.. = stdout.read(&mut [0; 1 << 16]).unwrap() {
        count += read;
        // Kubernetes' pings, every 5 s, must meet output that is still on its way.
        std::thread::sleep(std::time::Duration::from_micros(read as u64));
    }
    assert_eq!((count, running.wait().unwrap().code()), (20_000_000, Some(3)));

    cluster.paste(&cluster.command(""), &format!("k3d-gpu sandbox exec {kept} -- yes | sleep 2")).exits(141);
    let processes = cluster.k3d(&format!("sandbox exec {kept} -- ps -o comm")).ok().stdout;
    assert_eq!(Vec::from_iter(processes.lines()), ["COMMAND", "k3d-gpu", "k3d-gpu", "sh", "ps"]);
}
