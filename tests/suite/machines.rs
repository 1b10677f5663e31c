//! `doctor` and the scripts, on machines unlike this one.

use std::{fs, process::Command};

use crate::support::{k3d::*, *};

fn row(report: &Value, name: &str) -> Value {
    items(&report["checks"]).iter().find(|check| check["name"] == name).unwrap_or_else(|| panic!("{report:#}")).clone()
}

fn with_tools(home: &Cluster, line: &str) -> Command {
    let mut command = home.command(line);
    command.env("K3D_GPU_TOOLS", home.path("tools"));
    command
}

#[test]
fn versions_that_cannot_work_stop_up_before_it_starts_anything() {
    for (versions, complaint) in [
        (&[("etcd", "etcd Version: 3.3.25")][..], "etcd: 3.3.25 is too old"),
        (&[("containerd", "containerd github.com/containerd/containerd 1.5.9")], "containerd: 1.5.9 is too old"),
        (&[("containerd", "containerd containerd.io 1.7.27"), ("kubelet", "Kubernetes v1.36.0")], "needs containerd 2"),
    ] {
        let home = Cluster::planned();
        for (program, version) in versions {
            script(&home.path("tools/bin").join(program), &format!("echo '{version}'"));
        }
        run(&mut with_tools(&home, "up --driver local")).exits(1).says(&[complaint, "nothing was started"]);
        assert!(!home.path("state").exists());
    }
}

#[test]
fn the_fix_for_an_old_etcd_can_be_pasted_and_works() {
    let home = Cluster::planned();
    script(&home.path("bin/etcd"), "echo etcd Version: 3.3.25");
    // It reads its input, as an installer may.
    let installer = r#"cat >/dev/null; echo "$*" >"$HOME/asked"; mkdir -p "$K3D_GPU_TOOLS/bin"
        printf '#!/bin/sh\necho etcd Version: 3.4.16' >"$K3D_GPU_TOOLS/bin/etcd"; chmod +x "$K3D_GPU_TOOLS/bin/etcd""#;
    script(&home.path("bin/micromamba"), installer);
    let doctor = || {
        let mut doctor = with_tools(&home, "doctor -o json");
        let usual = search_path();
        doctor.env("PATH", format!("{}:{}", home.path("bin").display(), usual.display()));
        doctor
    };
    let etcd = row(&run(&mut doctor()).exits(1).json(), "local driver: etcd");
    run(&mut pasted(&doctor(), text(&etcd["fix"]))).ok();
    let asked = fs::read_to_string(home.path("asked")).unwrap();
    assert!(asked.contains("etcd>=3.4") && !asked.contains("rust"), "{asked}");
    assert_eq!(row(&run(&mut doctor()).ok().json(), "local driver: etcd")["detail"], "3.4.16");
}

#[test]
fn every_fix_is_a_shell_line_and_nothing_else() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    script(&home.path("stand-ins/bin/nvidia-smi"), "echo Driver/library version mismatch; exit 18");
    script(&home.path("stand-ins/bin/dockerd"), "exit 1");
    let mut fixes = std::collections::BTreeSet::new();
    let mut collect = |doctor: &mut Command| {
        let report = run(doctor.env("K3D_GPU_VENDORS", "auto").env("PATH", "/nowhere")).json();
        fixes.extend(items(&report["checks"]).iter().filter_map(|check| check["fix"].as_str().map(String::from)));
    };
    collect(&mut home.command("doctor -o json"));
    for cause in ["permission denied while trying to connect", "Cannot connect to the Docker daemon"] {
        home.write("fail-list", cause);
        collect(&mut k3d.command("doctor -o json"));
    }
    assert!(fixes.len() >= 5, "{fixes:#?}");
    for fix in &fixes {
        run(Command::new("bash").args(["-n", "-c", fix])).ok();
        let program = shlex::split(fix).unwrap().remove(0);
        assert!([BINARY, "curl", "usermod", "service", "systemctl", "modprobe"].contains(&&*program), "{fix}");
    }
}

#[test]
fn the_release_archive_holds_the_program_and_matches_its_checksum() {
    let home = Cluster::planned();
    script(&home.path("bin/cargo"), &format!(r#"install -D {BINARY} "$CARGO_TARGET_DIR/release/k3d-gpu""#));
    let mut release = isolated(repository().join("scripts/release"), home.home.path(), "'out folder'");
    release
        .env("CARGO_TARGET_DIR", home.path("target"))
        .env("PATH", format!("{}:/usr/bin:/bin", home.path("bin").display()));
    let name = format!("k3d-gpu-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    assert_eq!(run(&mut release).ok().stdout, format!("{}/{name}.tar.gz\n", home.path("out folder").display()));
    let unpack = format!(
        "cd 'out folder' && sha256sum -c --quiet *.sha256 && tar -xf *.gz && test -e */LICENSE && {name}/k3d-gpu version"
    );
    assert_eq!(run(&mut pasted(&home.command(""), &unpack)).ok().stdout, home.k3d("version").stdout);
}
