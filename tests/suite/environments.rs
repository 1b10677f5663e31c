//! A pool's `user`, `workdir`, `volumes` and `setup`.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{debian::DEBIAN, fixtures::*, *};

fn shell(cluster: &Cluster, flags: &str, line: &str) -> Ran {
    run(cluster.command(&format!("sandbox run {flags} -- sh -c")).arg(line))
}

#[test]
fn root_can_change_its_image_and_is_confined_all_the_same() {
    let cluster = SharedCluster::with_controller();
    debian::import(&cluster, json!({"User": "root", "WorkingDir": "/usr/src"}));
    let pools = json!({
        "root": {"image": DEBIAN, "user": "image", "workdir": "image", "disk": "300Mi", "memory": "200Mi"},
        "other": {"image": DEBIAN, "user": 1234, "workdir": "/new/place"},
    });
    cluster.up_pools("p.yaml", pools.clone(), "").ok();
    let changes = "id -u; pwd; echo $HOME; echo x >>/etc/issue; useradd -m me; su me -c 'id -un'; chown me /etc/issue";
    assert_eq!(cluster.shell_in("root", changes), "0\n/usr/src\n/root\nme\n");
    let confined = "id -u; pwd; touch here; ! touch /etc/x 2>/dev/null; grep CapEff /proc/self/status";
    assert_eq!(cluster.shell_in("other", confined), "1234\n/new/place\nCapEff:\t0000000000000000\n");
    for forbidden in [
        "mknod /tmp/disk b 8 0",
        "unshare --mount true",
        "unshare --user true",
        "perl -e 'socket(S, 2, 3, 1) or exit 1'",
        "echo 1 >/proc/sys/vm/drop_caches",
        "timeout 3 bash -c 'echo >/dev/tcp/$KUBERNETES_SERVICE_HOST/443'",
    ] {
        let ran = shell(&cluster, "--pool root", forbidden);
        assert!(matches!(ran.code, Some(1..=124)), "{forbidden}: {ran:?}");
    }
    let fill = "for n in $(seq 200); do head -c 10M /dev/zero >/usr/$n || exit; sleep 0.1; done";
    shell(&cluster, "--pool root --result r.json", fill);
    assert_eq!(yaml_file(&cluster.path("r.json"))["reason"], "disk-full");

    // Copies start where commands do.
    cluster.write("note", "hello");
    cluster.k3d("sandbox run --pool root --keep --name kept --upload note").ok();
    cluster.k3d("sandbox cp kept:note back").ok();
    assert_eq!(cluster.k3d("sandbox exec kept -- cat /usr/src/note").ok().stdout, "hello");
    let listed = cluster.k3d("sandbox pools -o json").ok().json();
    assert_eq!([&listed["pools"][0]["workdir"], &listed["pools"][1]["runAs"]], ["/new/place", "image"]);

    cluster.kubectl("label namespace agent-sandbox pod-security.kubernetes.io/enforce=restricted");
    cluster.write("q.yaml", json!({"pools": {"new": {"user": "root"}}}).to_string());
    let writes = cluster.writes_during(|| drop(cluster.k3d("sandbox up -f q.yaml").exits(1).says(&["Pod Security"])));
    assert!(writes.iter().all(|write| write.contains("dryRun")), "{writes:?}");
}

#[test]
fn a_volume_is_read_only_even_for_root_unless_it_says_rw_and_takes_no_setuid_file() {
    let cluster = SharedCluster::with_controller();
    cluster.write("data/file", "input");
    fs::create_dir(cluster.path("out")).unwrap();
    let pools = |volumes: &[&str]| json!({"p": {"user": "root", "volumes": volumes}});
    cluster.up_pools("p.yaml", pools(&[]), "").ok();
    for (volume, why) in [("./absent:/data", "is no folder; create it"), ("store:/data", "no PersistentVolumeClaim")] {
        cluster.write("p.yaml", json!({"pools": pools(&[volume])}).to_string());
        refused(&cluster, "sandbox up -f p.yaml").says(&[why]);
    }
    cluster.up_pools("p.yaml", pools(&["/var/lib:/data"]), "").exits(1).says(&["the node cannot see /var/lib"]);

    cluster.apply(&[object("v1", "PersistentVolumeClaim", PROFILE, "store", json!({"spec": volume_spec()}))]);
    let volumes = ["./data:/data", "./out:/out:rw", "store:/store:rw"];
    cluster.up_pools("p.yaml", pools(&volumes), "").ok().says(&["/data:/data:ro", "store:/store:rw"]);
    assert_eq!(cluster.shell_in("p", "cat /data/file; echo a >/out/file; echo b >/store/file"), "input");
    assert_eq!(cluster.shell_in("p", "cat /store/file"), "b\n");
    let create = "python3 -c \"import os; os.open('/out/new', os.O_CREAT, 0o4755)\"";
    for forbidden in
        ["echo x >/data/file", "mount -o remount,rw /data", "chmod u+s /out/file", "chmod g+s /out/file", create]
    {
        assert!(matches!(shell(&cluster, "--pool p", forbidden).code, Some(1..=124)), "{forbidden}");
        let job = json!({"command": forbidden}).to_string();
        let result = run_with(&mut cluster.command("sandbox batch --pool p -"), job.as_bytes()).ok().json();
        assert!(result["reason"] == "exited" && result["exitCode"] != 0, "{result}");
    }
    assert_eq!(fs::read_to_string(cluster.path("data/file")).unwrap(), "input");
    assert_eq!(cluster.path("out/file").metadata().unwrap().permissions().mode() & 0o6000, 0);
    assert!(!cluster.path("out/new").exists());

    cluster.k3d("sandbox down --pool p").ok();
    assert!(cluster.has("pvc store -n agent-sandbox"));
    cluster.disguise();
    refused(&cluster, "sandbox up -f p.yaml").says(&["the cluster cannot see", "--upload"]);

    // It stands in for a k3d node that has the home at another path.
    cluster.kubectl("label node --all k3d-gpu.io/driver=k3d");
    refused(&cluster, "sandbox up -f p.yaml").says(&["K3D_GPU_VOLUMES=", "could leave a setuid file"]);
    cluster.write("on-node/data/file", "the node's");
    let folders = json!([format!("{}:{}:ro", cluster.home.path().display(), cluster.path("on-node").display())]);
    cluster.kubectl(&format!("annotate node --all 'k3d-gpu.io/folders={folders}'"));
    cluster.up_pools("p.yaml", pools(&["./data:/data"]), "").ok();
    assert_eq!(cluster.shell_in("p", "cat /data/file"), "the node's");
}

#[test]
fn a_setup_runs_once_and_one_that_fails_leaves_the_old_pool_serving() {
    let cluster = SharedCluster::with_controller();
    // The cache of layers outlasts this test.
    cluster.write("in/word", random_suffix(8));
    let first =
        "echo running; id -u >/etc/who; cp /in/word /app/word; rm /usr/bin/curl; head -c 9 /dev/urandom >/opt/once";
    let up = |lines: &[&str], flags: &str| {
        cluster.up_pools("p.yaml", json!({"p": {"setup": lines, "volumes": ["./in:/in"]}}), flags)
    };
    let state = || cluster.shell_in("p", "cat /etc/who word; test ! -e /usr/bin/curl; touch word; md5sum /opt/once");
    let pools = || cluster.kubectl("get swp,sandboxtemplate -n agent-sandbox -o name").lines().count();
    assert!(!up(&[first], "--dry-run").ok().stderr.contains("pool p: running"));
    up(&[first], "").ok().says(&["pool p: running"]);
    let before = state();
    assert!(before.starts_with(&format!("0\n{}", fs::read_to_string(cluster.path("in/word")).unwrap())));
    assert_eq!(cluster.writes_during(|| drop(up(&[first], "").ok())), [""; 0]);

    up(&[first, "seq 100; echo it broke >&2; exit 3"], "").exits(1).says(&["line 2", "exit code 3", "it broke"]);
    assert_eq!((state(), pools()), (before.clone(), 2));

    // A node that lacks the image gets the same layer.
    let image = text(&cluster.k3d("sandbox pools -o json").ok().json()["pools"][0]["image"]).to_owned();
    cluster.k3d("sandbox down --pool p").ok();
    eventually("an unused image", || cluster.k3d(&format!("image rm {image}")).code == Some(0));
    assert!(!up(&[first], "").ok().stderr.contains("pool p: running"));
    assert_eq!(state(), before);

    cluster.write("in/word", "changed");
    up(&[first], "").ok().says(&["pool p: running"]);
    assert!(state().starts_with("0\nchanged"));

    cluster.k3d("image build -f p.yaml p -o p.tar").ok();
    let imported = cluster.k3d("image import p.tar").ok().stdout;
    let name = imported.split_whitespace().find(|word| word.starts_with("localhost/")).unwrap();
    cluster.up_pools("q.yaml", json!({"q": {"image": name}}), "").ok();
    assert_eq!(cluster.shell_in("q", "cat /etc/who word; python3 -V >/dev/null"), "0\nchanged");
}

#[test]
fn a_package_with_no_wheel_is_built_in_a_sandbox_and_not_on_the_machine() {
    let cluster = SharedCluster::with_controller();
    let index = cluster.path("index");
    wheels::wheel(&index, "plain", "");
    let trace = cluster.path("ran");
    let build = format!("import os; os.makedirs({:?}, exist_ok=True); open({trace:?}, 'w')", cluster.home.path());
    wheels::source_only(&index, "source", &build);
    cluster.write("r.txt", "--no-index\n-f index/plain\n-f index/source\nplain\nsource\n");
    cluster.up_pools("p.yaml", json!({"p": {"requirements": "r.txt"}}), "").ok();
    assert_eq!(
        cluster.shell_in("p", "plain; env source; ls -A /tmp | grep -c k3d-gpu-packages || true"),
        "plain\nsource\n0\n"
    );
    assert!(!trace.exists());
}
