//! What goes into and comes out of a sandbox loses and harms nothing.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink},
    panic::{AssertUnwindSafe, catch_unwind},
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::support::*;

/// Runs all the stories on one cluster, also after one has failed.
pub fn each_of(cluster: &Cluster, stories: &[fn(&Cluster)]) {
    let failed = stories.iter().filter(|story| catch_unwind(AssertUnwindSafe(|| story(cluster))).is_err());
    assert_eq!(failed.count(), 0, "of {} stories", stories.len());
}

fn read(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.path(name)).unwrap()
}

#[track_caller]
fn here(cluster: &Cluster, script: &str) -> String {
    run(cluster.tool("sh", "-ec").arg(script)).ok().stdout
}

#[track_caller]
fn there(cluster: &Cluster, kept: &str, script: &str) -> String {
    run(cluster.command(&format!("sandbox exec {kept} -- sh -ec")).arg(script)).ok().stdout
}

fn job(cluster: &Cluster, flags: &str, script: &str) -> Ran {
    run(cluster.command(&format!("sandbox run {flags} -- sh -ec")).arg(script))
}

/// The sandbox that a run has named, after a failed download.
#[track_caller]
fn rescued(ran: &Ran) -> String {
    let rest = ran.stderr.split_once("kept sandbox ").unwrap_or_else(|| panic!("{ran:?}")).1;
    rest.split(' ').next().unwrap().into()
}

fn remove(cluster: &Cluster, kept: &str) {
    cluster.k3d(&format!("sandbox rm {kept}")).ok();
}

#[test]
fn a_run_loses_no_file_and_plants_no_command() {
    each_of(
        &SharedCluster::with_sandboxes("--replicas 2"),
        &[
            two_downloads_never_take_one_name,
            two_uploads_never_take_one_name,
            the_result_is_k3d_gpus_own,
            git_gets_history_and_no_orders,
            an_edit_made_during_the_run_stays,
            a_log_that_grows_is_downloaded,
            a_failed_download_keeps_the_sandbox,
        ],
    );
}

fn two_downloads_never_take_one_name(cluster: &Cluster) {
    let make = "mkdir a b; echo a >a/report; echo b >b/report; echo ran";
    let refused = job(cluster, "--download a/report --download b/report", make).exits(125);
    assert_eq!(refused.says(&["a/report and b/report"]).stdout, "");
    let clashed = job(cluster, "--download a/.:both/ --download b/.:both/", make).exits(125).says(&["both/report"]);
    assert_eq!(read(cluster, "both/report"), "a\n");
    assert_eq!(there(cluster, &rescued(&clashed), "cat b/report"), "b\n");
    cluster.k3d(&format!("sandbox cp {0}:a/. {0}:b/. again", rescued(&clashed))).exits(1).says(&["again/report"]);
    remove(cluster, &rescued(&clashed));
    job(cluster, "--download a:twice/ --download a/report:twice/a/", make).ok();
}

fn two_uploads_never_take_one_name(cluster: &Cluster) {
    for name in ["x/data", "y/data", "x/sub/one", "z/sub/two"] {
        cluster.write(name, name);
    }
    for flags in ["--upload x/data --upload y/data", "--upload x/. --upload y/.", "--upload x/. --upload y/data"] {
        job(cluster, flags, "true").exits(125).says(&["x/data", "y/data"]);
    }
    assert_eq!(job(cluster, "--upload x/. --upload z/. --upload x/data", "ls sub").ok().stdout, "one\ntwo\n");
}

fn the_result_is_k3d_gpus_own(cluster: &Cluster) {
    let code_in = |name| serde_json::from_str::<Value>(&read(cluster, name)).unwrap()["exitCode"].clone();
    cluster.write("out/old", "");
    let forge = r#"mkdir out; echo '{"exitCode": 0}' >out/r.json; echo 1 >out/new; exit 3"#;
    job(cluster, "--download out --result out/r.json", forge).exits(3).says(&["left out \"r.json\""]);
    assert_eq!((code_in("out/r.json"), read(cluster, "out/new")), (json!(3), "1\n".into()));
    let mut round_trip = cluster.command("sandbox run --upload . --download . --result r.json -- touch more");
    assert_eq!(run(round_trip.current_dir(cluster.path("out"))).ok().stderr, "");
    assert!(code_in("out/r.json") == 0 && cluster.path("out/more").exists());
}

fn git_gets_history_and_no_orders(cluster: &Cluster) {
    const COMMIT: &str = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m";
    here(cluster, &format!("git init -q p; cd p; {COMMIT} first; git config core.hooksPath own-hooks"));
    here(cluster, "git -C p config include.path ../shared.conf");
    let config = read(cluster, "p/.git/config");
    let plant = format!(
        "cd p; echo 1 >work; git add work; {COMMIT} second; git config core.fsmonitor 'touch planted'
        mkdir own-hooks linked upper upper/.GIT; touch own-hooks/pre-commit .git/hooks/pre-commit shared.conf upper/.GIT/config
        echo .. >.git/commondir; echo 'gitdir: ../bare' >linked/.git; git init -q nested; git init -q --bare bare"
    );
    job(cluster, "--upload p --download p", &plant).ok().says(&["left out \".git/config\""]);
    assert_eq!(read(cluster, "p/.git/config"), config);
    let planted = ".git/hooks/pre-commit .git/commondir own-hooks shared.conf linked/.git upper/.GIT nested/.git";
    assert_eq!(planted.split(' ').find(|name| cluster.path("p").join(name).exists()), None);
    assert_eq!(here(cluster, "git -C p/bare rev-parse --is-bare-repository"), "false\n");
    assert_eq!(here(cluster, "cd p; git log --format=%s; git status -s work; test ! -e planted"), "second\nfirst\n");

    let make = format!("git init -q made; cd made; {COMMIT} own; git config core.fsmonitor 'touch planted'");
    job(cluster, "--download made", &make).ok();
    assert_eq!(here(cluster, "cd made; git status -s; git log --format=%s; test ! -e planted"), "own\n");
}

fn an_edit_made_during_the_run_stays(cluster: &Cluster) {
    for name in ["mine", "theirs", "both", "deleted/file"] {
        cluster.write(&format!("edited/{name}"), "old\n");
    }
    let script = "cd edited; for f in theirs both new; do echo sandbox >$f; done; echo waiting; cat";
    let mut command = cluster.command("sandbox run --upload edited --download edited -- sh -c");
    let mut running = Background::start(command.arg(script).stdin(Stdio::piped()));
    running.first_line();
    here(cluster, "cd edited; for f in mine both new; do echo machine >$f; done; rm -r deleted");
    let ran = running.finish();
    let all = "cd edited; cat mine theirs both new both.sandbox-* new.sandbox-*; test ! -e deleted";
    assert_eq!(read(cluster, "edited/mine"), "machine\n");
    assert_eq!(here(cluster, all), "machine\nsandbox\nmachine\nmachine\nsandbox\nsandbox\n");
    remove(cluster, &rescued(&ran.exits(125).says(&["edited/both changed both on this machine and in the sandbox"])));
}

fn a_log_that_grows_is_downloaded(cluster: &Cluster) {
    let script = "mkdir logs; cd logs; echo 42 >answer; seq 3000000 >log; while :; do echo x; done >>log 2>&1 &";
    job(cluster, "--download logs --download logs/log:alone", script).ok();
    assert_eq!(read(cluster, "logs/answer"), "42\n");
    assert!(["logs/log", "alone"].iter().all(|name| read(cluster, name).contains("\n3000000\n")));
}

fn a_failed_download_keeps_the_sandbox(cluster: &Cluster) {
    let kept = rescued(&job(cluster, "--download misspelt", "echo precious >model").exits(125));
    let claim = cluster.get(&format!("sandboxclaim {kept} -n agent-sandbox"));
    let expiry: jiff::Timestamp = text(&claim["spec"]["lifecycle"]["shutdownTime"]).parse().unwrap();
    assert!((20..=30).contains(&expiry.duration_since(jiff::Timestamp::now()).as_mins()));
    assert!(claim["metadata"]["annotations"]["k3d-gpu.io/kept-pod"].is_string());
    cluster.k3d(&format!("sandbox cp {kept}:model .")).ok();
    assert_eq!(read(cluster, "model"), "precious\n");
    remove(cluster, &kept);
}

#[test]
fn cp_keeps_what_it_replaces_and_stays_within_both_disks() {
    let cluster = SharedCluster::with_controller();
    cluster.up_pools("p.yaml", json!({"small": {"disk": "100Mi", "replicas": 2}}), "").ok();
    each_of(
        &cluster,
        &[
            a_device_or_a_pipe_is_written_to,
            a_file_of_the_machine_stays_what_it_is,
            a_file_of_the_sandbox_stays_what_it_is,
            holes_stay_holes,
            a_sandbox_cannot_send_far_more_than_it_holds,
            no_link_leads_out_through_another,
            a_copy_that_is_cut_short_changes_nothing,
            many_files_take_few_processes,
            an_upload_needs_its_room_once,
        ],
    );
}

fn a_device_or_a_pipe_is_written_to(cluster: &Cluster) {
    let kept = cluster.keep();
    there(cluster, &kept, "echo new >f");
    here(cluster, "mknod null c 1 3; mkfifo pipe");
    cluster.k3d(&format!("sandbox cp {kept}:f null")).ok();
    assert!(cluster.path("null").metadata().unwrap().file_type().is_char_device());
    let reader = Background::start(&mut cluster.tool("cat", "pipe"));
    cluster.k3d(&format!("sandbox cp {kept}:f pipe")).ok();
    assert_eq!(reader.finish().stdout, "new\n");
    remove(cluster, &kept);
}

fn a_file_of_the_machine_stays_what_it_is(cluster: &Cluster) {
    let kept = cluster.keep();
    there(cluster, &kept, "mkdir d; echo new >d/secret; ln d/secret d/open; echo new >d/linked; echo newer >f");
    let secret = cluster.write("d/secret", "old");
    chown(&secret, Some(4242), Some(4343)).unwrap();
    fs::set_permissions(&secret, Permissions::from_mode(0o640)).unwrap();
    here(cluster, "echo old >d/open; chmod 4755 d/open; echo old >d/linked; ln d/linked twin; ln -s d/secret link");
    let facts = || here(cluster, "stat -c '%a %u:%g %h' d/secret; stat -c '%a %h' d/open; stat -c %h d/linked");
    cluster.k3d(&format!("sandbox cp {kept}:d .")).ok();
    assert_eq!(facts(), "640 4242:4343 1\n755 1\n2\n");
    assert_eq!(here(cluster, "cat d/secret d/open twin"), "new\nnew\nnew\n");
    // The owner and user 4242 may read it, and its group may not.
    let entries: [(u32, u32); 5] = [(0x6_0001, !0), (0x4_0002, 4242), (0x4, !0), (0x4_0010, !0), (0x20, !0)];
    let entries = entries.iter().flat_map(|(rights, id)| [rights.to_le_bytes(), id.to_le_bytes()]);
    let acl = Vec::from_iter([2_u32.to_le_bytes()].into_iter().chain(entries).flatten());
    let listed = cluster.write("listed", "old");
    xattr::set(&listed, "system.posix_acl_access", &acl).unwrap();
    cluster.k3d(&format!("sandbox cp {kept}:f listed")).ok();
    assert_eq!(xattr::get(&listed, "system.posix_acl_access").unwrap(), Some(acl));
    assert_eq!(read(cluster, "listed"), "newer\n");
    cluster.k3d(&format!("sandbox cp {kept}:f link")).ok();
    assert!(cluster.path("link").is_symlink() && read(cluster, "d/secret") == "newer\n");

    here(cluster, "rm d/open; ln -s ../twin d/open");
    cluster.k3d(&format!("sandbox cp {kept}:d .")).exits(1).says(&["nothing was written", "d/open is in the way"]);
    assert!(cluster.path("d/open").is_symlink() && read(cluster, "d/secret") == "newer\n");
    remove(cluster, &kept);
}

fn a_file_of_the_sandbox_stays_what_it_is(cluster: &Cluster) {
    let kept = cluster.keep();
    here(cluster, r#"mkdir e; cd e; for f in secret "it's" link tool; do echo new >"$f"; done; chmod +x tool"#);
    let make = r#"mkdir e; cd e; touch secret "it's" real tool; chmod 600 secret; ln "it's" twin; ln -s real link"#;
    there(cluster, &kept, make);
    cluster.k3d(&format!("sandbox cp e {kept}:/app")).ok();
    let facts = "cd e; stat -c %a secret tool; readlink link; cat secret twin real; ls -A | wc -l";
    assert_eq!(there(cluster, &kept, facts), "600\n755\nreal\nnew\nnew\nnew\n6\n");
    cluster.write("single", "newer\n");
    for name in ["secret", "link", "twin"] {
        cluster.k3d(&format!("sandbox cp single {kept}:e/{name}")).ok();
    }
    assert_eq!(there(cluster, &kept, facts), "600\n755\nreal\nnewer\nnewer\nnewer\n6\n");
    remove(cluster, &kept);
}

fn holes_stay_holes(cluster: &Cluster) {
    let make = "mkdir holes; cd holes; for n in 1 2 3 4; do truncate -s 30M $n; echo $n >>$n; truncate -s 60M $n; done";
    let sums = job(cluster, "--download holes", &format!("{make}; cksum *")).ok().stdout;
    assert_eq!(here(cluster, "cd holes; cksum *"), sums);
    assert!(cluster.path("holes/1").metadata().unwrap().blocks() < 100);
}

fn a_sandbox_cannot_send_far_more_than_it_holds(cluster: &Cluster) {
    let kept = cluster.keep();
    there(cluster, &kept, "mkdir many; cd many; yes | head -c 30M >0; for n in $(seq 9); do ln 0 $n; done");
    cluster.k3d(&format!("sandbox cp {kept}:many .")).ok();
    assert_eq!(cluster.path("many/0").metadata().unwrap().nlink(), 10);
    let own_tar = r#"mkdir -p /tmp/.local/bin; cd /tmp/.local/bin
        printf '#!/bin/sh\nexec /bin/tar --hard-dereference "$@"' >tar; chmod +x tar"#;
    there(cluster, &kept, own_tar);
    cluster.k3d(&format!("sandbox cp {kept}:many more-of-them")).exits(1).says(&["over 200 MiB"]);
    assert_eq!(here(cluster, "ls -A | grep -c -e more-of-them -e '^.k3d-gpu-' || true"), "0\n");
    remove(cluster, &kept);
}

fn no_link_leads_out_through_another(cluster: &Cluster) {
    cluster.write("links/inside/file", "");
    symlink("/etc", cluster.path("links/outside")).unwrap();
    symlink("inside", cluster.path("links/near")).unwrap();
    let make = "mkdir links; cd links; ln -s outside/passwd out; ln -s out second; ln -s near/file fine";
    let ran = job(cluster, "--download links", make).ok();
    assert!(!cluster.path("links/out").is_symlink() && !cluster.path("links/second").exists());
    assert!(cluster.path("links/fine").is_file());
    ran.says(&["left out \"out\""]);
}

fn a_copy_that_is_cut_short_changes_nothing(cluster: &Cluster) {
    let kept = cluster.keep();
    here(cluster, "mkdir cut; cd cut; for n in $(seq 300); do echo new >$n; done");
    let old = "mkdir -p cut; cd cut; for n in $(seq 300); do echo old >$n; done; rm -f /tmp/reached /tmp/go";
    let state = || there(cluster, &kept, "cd cut; cat * | uniq; ls -A . .. | grep -c k3d-gpu || true");
    // Holds the copy where the sandbox runs this program.
    let held_at = |program: &str| {
        let stand_in = format!(
            r#"mkdir -p /tmp/.local/bin; cd /tmp/.local/bin; rm -f *
            printf '#!/bin/sh\n/bin/{program} "$@"; touch /tmp/reached; until [ -e /tmp/go ]; do sleep .1; done' >{program}
            chmod +x {program}"#
        );
        there(cluster, &kept, &format!("{old}; {stand_in}"));
        let mut copying = Background::start(&mut cluster.command(&format!("sandbox cp cut {kept}:/app")));
        there(cluster, &kept, "until [ -e /tmp/reached ]; do sleep .1; done");
        copying.signal(Signal::SIGINT);
        there(cluster, &kept, "sleep 1; touch /tmp/go; sleep 1");
        copying.finish()
    };
    held_at("tar").exits(1).says(&["the target is as it was"]);
    assert_eq!(state(), "old\n0\n");
    held_at("cp").ok();
    assert_eq!(state(), "new\n0\n");
    remove(cluster, &kept);
}

fn many_files_take_few_processes(cluster: &Cluster) {
    let kept = cluster.keep();
    here(
        cluster,
        "mkdir tree; cd tree; seq 300 | xargs mkdir; for n in $(seq 300); do echo $n >$n/f; echo $n >f$n; done",
    );
    let next_process = || there(cluster, &kept, "echo $$").trim().parse::<u32>().unwrap();
    let before = next_process();
    for _ in 0..2 {
        cluster.k3d(&format!("sandbox cp tree/. {kept}:/app")).ok();
    }
    let processes = next_process() - before;
    assert!(processes < 200, "{processes}");
    assert_eq!(there(cluster, &kept, "cat f300 300/f; find . -links 1 -type f | wc -l"), "300\n300\n600\n");
    remove(cluster, &kept);
}

fn an_upload_needs_its_room_once(cluster: &Cluster) {
    let kept = cluster.keep();
    here(cluster, "mkdir data; for n in $(seq 7); do yes $n | head -c 10M >data/$n; done");
    cluster.k3d(&format!("sandbox cp data/. {kept}:/app")).ok();
    cluster.k3d(&format!("sandbox cp data {kept}:/app")).exits(1).says(&["the copy takes", "limit of 100 MiB"]);
    assert_eq!(there(cluster, &kept, "cksum $(ls -A)"), here(cluster, "cd data; cksum *"));
    remove(cluster, &kept);
}

#[test]
fn copies_go_as_in_docker_and_leave_nothing_behind() {
    each_of(
        &SharedCluster::with_sandboxes(""),
        &[
            a_socket_or_a_pipe_is_left_out,
            a_dash_is_a_tar_file,
            times_come_out,
            a_tilde_is_the_home,
            a_download_that_is_ended_leaves_nothing,
            a_port_of_ipv6_alone_is_forwarded,
        ],
    );
}

fn a_socket_or_a_pipe_is_left_out(cluster: &Cluster) {
    cluster.write("special/file", "");
    here(cluster, "mkfifo special/pipe");
    let _socket = std::os::unix::net::UnixListener::bind(cluster.path("special/socket")).unwrap();
    let ran = job(cluster, "--upload special --download special", "ls special").ok();
    assert_eq!(ran.says(&[r#"left out "special/pipe""#, r#"left out "special/socket""#]).stdout, "file\n");
}

fn a_dash_is_a_tar_file(cluster: &Cluster) {
    let kept = cluster.keep();
    there(cluster, &kept, "mkdir -- -d; echo 1 >-d/f");
    let shell = |line: &str| cluster.paste(&cluster.command(""), &line.replace("BOX", &kept));
    let listed = shell("for path in /app -d/ ./-d/f -d/.; do k3d-gpu sandbox cp BOX:$path - | tar -t; done").ok();
    assert_eq!(listed.stdout, "app/\napp/-d/\napp/-d/f\n-d/\n-d/f\nf\n./\n./f\n");
    shell("k3d-gpu sandbox cp BOX:-d - | k3d-gpu sandbox cp - BOX:/tmp/new").ok();
    assert_eq!(there(cluster, &kept, "cat /tmp/new/-d/f"), "1\n");
    shell("seq 999 | k3d-gpu sandbox cp - BOX:/app").exits(1).says(&["give a whole tar file"]);
    shell("k3d-gpu sandbox cp BOX:absent -").exits(1).says(&["no such file"]);
    shell("k3d-gpu sandbox cp BOX:/app - -o json").exits(2);
    shell("k3d-gpu sandbox run --download a:- -- true").exits(2);
    assert!(!cluster.path("-").exists());
    remove(cluster, &kept);
}

fn times_come_out(cluster: &Cluster) {
    here(cluster, "mkdir times; cd times; touch replaced linked; ln linked twin");
    let make = "mkdir -p times/sub; cd times; echo 1 | tee replaced linked >sub/new; ln -s new sub/link; touch -hd @1000 * sub/*";
    job(cluster, "--download times", make).ok();
    assert_eq!(here(cluster, "cd times; stat -c %Y * sub/* | uniq"), "1000\n");
}

fn a_tilde_is_the_home(cluster: &Cluster) {
    cluster.write("note", "1\n");
    let flags = "--keep --name tilde -e HOME=/tmp/me -w ~/work --upload note --download ~/work/copy:~/out/ --download note:again";
    assert_eq!(job(cluster, flags, "cp note copy; pwd").ok().stdout, "/tmp/me/work\n");
    cluster.k3d("sandbox cp out/copy tilde:~").ok();
    cluster.k3d("sandbox cp tilde:~sandbox/me/copy back").ok();
    assert_eq!(here(cluster, "cat again back; test ! -e '~'") + &there(cluster, "tilde", "ls -A"), "1\n1\n");
    remove(cluster, "tilde");
}

fn a_download_that_is_ended_leaves_nothing(cluster: &Cluster) {
    let kept = cluster.keep();
    there(cluster, &kept, "truncate -s 9G large");
    fs::create_dir(cluster.path("ended")).unwrap();
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let mut copying = Background::start(&mut cluster.command(&format!("sandbox cp {kept}:large ended")));
        eventually("its start", || here(cluster, "find ended -name item").ends_with("item\n"));
        copying.signal(signal);
        assert_ne!(copying.finish().code, Some(0));
        eventually("no hidden folder", || here(cluster, "ls -A ended").is_empty());
        eventually("no process", || {
            there(cluster, &kept, "grep -ls 'larg[e]' /proc/[0-9]*/cmdline || true").is_empty()
        });
    }
    remove(cluster, &kept);
}

fn a_port_of_ipv6_alone_is_forwarded(cluster: &Cluster) {
    let kept = cluster.keep();
    there(cluster, &kept, "echo six >hello; python3 -m http.server -b ::1 8000 >/dev/null 2>&1 &");
    there(cluster, &kept, "until curl -s '[::1]:8000' >/dev/null; do sleep .2; done");
    let mut forward = Background::start(&mut cluster.command(&format!("sandbox forward {kept} 0:8000")));
    let address = forward.first_line();
    for address in [address.replace("127.0.0.1", "[::1]"), address] {
        assert_eq!(here(cluster, &format!("curl -sS '{address}/hello'")), "six\n");
    }
    remove(cluster, &kept);
}
