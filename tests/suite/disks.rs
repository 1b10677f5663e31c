//! A full disk: the machine's, or a sandbox's.

use std::fs;

use nix::sched::{CloneFlags, unshare};

use crate::support::*;

/// A small file system at a cluster's state folder, which only this thread and its programs see.
struct SmallDisk<'a>(&'a Cluster);

impl<'a> SmallDisk<'a> {
    const BYTES: u64 = 1 << 30;

    fn under(cluster: &'a Cluster) -> Self {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let mount = format!(
            r#"mount --make-rprivate / && mkdir "$0" && mount -t tmpfs -o size={},mode=700 small "$0""#,
            Self::BYTES
        );
        run(cluster.tool("sh", "-c").arg(mount).arg(cluster.path("state"))).ok();
        Self(cluster)
    }

    fn fill(&self) {
        let fill = format!(r#"head -c {} /dev/zero >>"$0""#, Self::BYTES + 1);
        run(self.0.tool("sh", "-c").arg(fill).arg(self.0.path("state/filler"))).says(&["No space left"]);
    }

    fn leave_free(&self, bytes: u64) {
        self.fill();
        let filler = fs::File::options().write(true).open(self.0.path("state/filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - bytes).unwrap();
    }

    fn empty(&self) {
        fs::remove_file(self.0.path("state/filler")).unwrap();
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0.path("state/filler"));
        self.0.k3d("down");
        run(self.0.tool("umount", "--lazy").arg(self.0.path("state")));
    }
}

#[test]
fn on_a_full_disk_each_command_names_it_and_stop_and_down_work() {
    let test = || {
        let cluster = Cluster::planned();
        let disk = SmallDisk::under(&cluster);
        let full = format!("the disk that holds {} is full", cluster.path("state").display());
        let names_it = |line: &str, code| cluster.k3d(line).exits(code).says(&[&full, "free some space"]);
        disk.fill();
        names_it("up --driver local --offline", 1);
        disk.leave_free(40 << 20);
        let too_small = cluster.k3d("up --driver local --offline -o json").exits(1).says(&["the disk that holds"]);
        too_small.lists("problems", &["disk-full"]);
        disk.empty();

        cluster.k3d("up --driver local --offline").ok();
        cluster.k3d("sandbox up --cpu 200m").ok();
        cluster.k3d("sandbox run --keep --name box -- sh -c 'echo precious >file'").ok();
        disk.fill();
        for line in ["up", "doctor", "test", "sandbox status", "sandbox up", "image import --builtin"] {
            assert!(!names_it(line, 1).all().contains("--timeout"));
        }
        names_it("sandbox run --result result.json -- true", 125);
        assert!(text(&yaml_file(&cluster.path("result.json"))["error"]).contains(&full));
        let writer = cluster.k3d("sandbox exec box -- sh -c 'head -c 50M /dev/zero >big'").says(&[&full]);
        assert_ne!(writer.code, Some(0));
        cluster.k3d("stop").ok();
        disk.fill();
        names_it("up", 1);

        disk.empty();
        cluster.k3d("up").ok();
        eventually("the kept file", || cluster.k3d("sandbox exec box -- cat file").stdout == "precious\n");
        disk.fill();
        cluster.k3d("down").ok().says(&["is removed"]);
        assert!(!cluster.path("state/clusters").exists());
    };
    std::thread::spawn(test).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
