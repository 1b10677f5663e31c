//! `--from`: copies of a prepared sandbox.

use crate::support::{debian::DEBIAN, *};

/// Every kind of change, in the image and in the work folders.
const PREPARE: &str = r#"mkdir -p /app/a/b /new; echo one >/app/a/b/file; chmod 751 /app/a/b/file; touch -d 2001-02-03 /app/a/b/file
    ln /app/a/b/file /app/hard; ln -s a/b/file /app/soft; ln -s /absent /new/dangling; mkfifo /tmp/pipe; echo x >'/tmp/line
break'
    echo more >>/etc/issue; rm /etc/motd; rm -r /etc/skel /etc/cron.daily; mkdir /etc/skel; touch /etc/skel/own /etc/cron.daily
    chown 1234:99 /app/hard; chmod 700 /opt; echo shared >/out/file"#;
const DESCRIBE: &str = r#"find /app /new /tmp /opt /etc/skel /etc/issue /etc/cron.daily ! -name '.k3d-gpu*' \
    \( -type d -printf '%p %m %U\n' -o -printf '%p %y %m %U:%G %n %s %TY-%Tm-%Td %TH:%TM %l\n' \) | sort
    test ! -e /etc/motd; cat /app/soft /etc/issue; echo "$KEPT""#;

#[test]
fn a_copy_has_every_change_and_no_process_and_shares_no_later_write() {
    let cluster = SharedCluster::with_controller();
    debian::import(&cluster, json!({}));
    cluster.write("out/file", "");
    // A pod that the node does not know for one of its own is copied as on any other cluster.
    for (name, is_local) in [("local", true), ("other", false)] {
        let volumes = if is_local { vec!["./out:/out:rw"] } else { vec![] };
        if !is_local {
            cluster.disguise();
            cluster.kubectl("annotate node --all k3d-gpu.io/keeps-files-");
        }
        let pool = json!({name: {"image": DEBIAN, "user": "root", "volumes": volumes}});
        cluster.up_pools(&format!("{name}.yaml"), pool, "").ok();
        let shell =
            |start: &str, line: &str| run(cluster.command(&format!("sandbox {start} -- sh -ec")).arg(line)).ok().stdout;
        let (in_source, in_copy) = (&format!("exec {name}"), &format!("run --from {name}"));
        shell(&format!("run --pool {name} --keep --name {name} -e KEPT=yes"), &format!("mkdir -p /out; {PREPARE}"));
        cluster.k3d(&format!("sandbox exec --detach {name} -- sleep 1234")).ok();
        let expected = shell(in_source, DESCRIBE);
        assert!(
            expected.contains("/app/hard f 751 1234:99 2 4 2001-02-03") && expected.ends_with("yes\n"),
            "{expected}"
        );
        assert_eq!(shell(in_copy, DESCRIBE), expected, "{name}");
        let jobs = format!("{}\n", json!({"command": format!("{DESCRIBE}; rm -r /app/a /new")})).repeat(2);
        let results =
            run_with(&mut cluster.command(&format!("sandbox batch -j 1 --from {name} -")), jobs.as_bytes()).ok();
        assert_eq!(Vec::from_iter(results.json_lines().iter().map(|it| text(&it["stdout"]))), [&expected; 2], "{name}");
        assert_eq!(results.json_lines()[0]["stderr"], "");

        shell(
            &format!("{in_copy} --keep --name {name}-copy"),
            "! grep -q '123[4]' /proc/*/cmdline; echo copy >/app/hard",
        );
        shell(in_source, "echo source >/etc/issue");
        assert_eq!(shell(in_source, "cat /app/soft"), "one\n");
        assert_eq!(shell(&format!("run --from {name}-copy"), "cat /app/soft; tail -n 1 /etc/issue"), "copy\nmore\n");
        cluster.k3d(&format!("sandbox rm {name} {name}-copy")).ok();
    }
    eventually("no snapshot", || cluster.folder().join("lib/snapshots").read_dir().unwrap().count() == 0);
}

#[test]
fn a_user_who_is_not_root_gets_copies_too_also_through_mcp() {
    let cluster = SharedCluster::with_controller();
    for (name, is_local) in [("local", true), ("other", false)] {
        if !is_local {
            cluster.disguise();
            cluster.kubectl("annotate node --all k3d-gpu.io/keeps-files-");
        }
        cluster.up_pools(&format!("{name}.yaml"), json!({name: {}}), "").ok();
        let prepare = "echo a >here; mkdir /workspace/d; echo b >/workspace/d/f; chmod 500 /workspace/d";
        run(cluster.command(&format!("sandbox run --pool {name} --keep --name {name} -- sh -ec")).arg(prepare)).ok();
        let copy = cluster
            .k3d(&format!("sandbox run --from {name} -- sh -c 'cat here /workspace/d/f; stat -c %a /workspace/d'"));
        assert_eq!(copy.ok().stdout, "a\nb\n500\n");

        let mut server =
            Background::start(cluster.command(&format!("mcp --from {name}")).stdin(std::process::Stdio::piped()));
        let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let call = json!({"name": "run_code", "arguments": {"code": "open('here').read() + 'copied'"}});
        server.send(&json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}));
        server.first_line();
        server.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        server.send(&json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}));
        let answer = server.first_line();
        assert!(answer.contains(r"'a\\ncopied'"), "{answer}");
        server.finish().ok();
    }
    cluster.k3d("sandbox run --from absent -- true").exits(125).says(&["absent"]);
    cluster.up_pools("other.yaml", json!({"other": {"user": 1234}}), "").ok();
    cluster.k3d("sandbox run --from other -- true").exits(125).says(&["another image or user"]);
}
