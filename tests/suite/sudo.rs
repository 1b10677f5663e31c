//! A cluster that root made for the user who called sudo.

use std::{
    fs,
    os::unix::fs::{chown, symlink},
    process::Command,
};

use crate::support::{k3d::*, user::User, *};

#[test]
fn the_caller_of_sudo_uses_the_cluster_and_no_other_user_does() {
    let (cluster, user, other) = (Cluster::planned(), User::new(), User::new());
    let name = &cluster.name;
    user.sudo(&mut pasted(&cluster.command(""), &format!("umask 077; {BINARY} up --driver local --offline")))
        .ok()
        .says(&["without sudo"]);
    user.k3d(name, "sandbox up --cpu 200m").ok();
    assert_eq!(user.k3d(name, "sandbox run -- python3 -c 'print(6 * 7)'").ok().stdout, "42\n");
    assert_eq!(user.k3d(name, "kubeconfig").ok().stdout, cluster.k3d("kubeconfig").stdout);
    user.k3d(name, "doctor").ok().says(&["answers at"]);
    user.k3d(name, "list").ok().says(&[name, "running"]);
    for line in ["down", "stop", "logs", "image import x.tar", "up --efficient-cpus 1"] {
        user.k3d(name, line).exits(1).says(&["needs sudo: sudo ", &format!("k3d-gpu {line}")]);
    }
    assert_eq!(user.home.path().read_dir().unwrap().count(), 1);

    let kubeconfig = text(&user.k3d(name, "up -o json").ok().json()["kubeconfig"]).to_owned();
    assert_eq!(user.k3d(name, "kubeconfig --path").ok().stdout.trim_end(), kubeconfig);
    run(&mut other.command("cat", &kubeconfig)).exits(1).says(&["Permission denied"]);
    other.k3d(name, "sandbox ls").exits(1).says(&["there is no context"]);

    // The user's copy is the one file that the user can change. Root does not read it, and renews it.
    run(user.command("sh", "-c").args([r#"chmod 600 "$0" && echo '{' >"$0""#, &kubeconfig])).ok();
    user.sudo(&mut cluster.command("sandbox ls")).ok();
    user.sudo(&mut cluster.command("stop")).ok();
    user.k3d(name, "up").exits(1).says(&["needs sudo"]);
    cluster.k3d("up").ok();
    user.k3d(name, "sandbox ls").ok();
    cluster.k3d("stop").ok();
    user.k3d(name, "sandbox run -- true").exits(125).says(&["is stopped", "`sudo "]);

    cluster.k3d("down").ok();
    assert!(!user.grants().exists());
    user.k3d(name, "down").ok().says(&["nothing to do"]);
}

#[test]
fn the_same_holds_for_a_k3d_cluster() {
    let (cluster, user) = (SharedCluster::empty(), User::new());
    let k3d = K3d::lending(&cluster);
    user.sudo(&mut k3d.command("up")).ok();
    assert_eq!(user.k3d("gpu", "sandbox owner").ok().stdout, "none\n");
    user.k3d("gpu", "down").exits(1).says(&["needs sudo"]);
    user.sudo(&mut k3d.command("down")).ok();
    assert!(!user.grants().exists());
}

#[test]
fn root_believes_no_state_that_a_user_could_have_written() {
    let (cluster, user) = (Cluster::planned(), User::new());
    let mut victim = Background::start(Command::new("sleep").arg("600"));
    let id = victim.child().id();
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let started: u64 = stat.rsplit_once(')').unwrap().1.split_whitespace().nth(19).unwrap().parse().unwrap();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let record = json!({"format": 1, "name": cluster.name, "port": 1, "cgroups": [], "gpus": 0, "complete": true});
    let plant = |folder: &str| {
        cluster.write(&format!("{folder}/cluster.json"), record.to_string());
        cluster.write(
            &format!("{folder}/init.json"),
            json!({"pid": id, "started": started, "boot": boot.trim()}).to_string(),
        );
        cluster.write(&format!("{folder}/kubeconfig"), "{}");
        cluster.path(folder)
    };
    let assert_refused = || {
        for line in ["up", "stop", "down", "kubeconfig", "logs", "sandbox ls"] {
            user.sudo(&mut cluster.command(line)).exits(1).says(&["another user than root"]);
        }
    };
    let folder = plant(&format!("state/clusters/{}", cluster.name));
    chown(&folder, Some(user.id), None).unwrap();
    assert_refused();
    cluster.k3d("list").ok().says(&["damaged"]);
    fs::remove_dir_all(&folder).unwrap();

    // A user's link to a folder of root's.
    symlink(plant("elsewhere"), &folder).unwrap();
    std::os::unix::fs::lchown(&folder, Some(user.id), None).unwrap();
    assert_refused();
    fs::remove_file(&folder).unwrap();
    assert!(victim.child().try_wait().unwrap().is_none());

    let k3d = K3d::new(&cluster);
    cluster.write("list", listed(json!({}), 1));
    chown(cluster.write("state/kubeconfig-gpu", "{}"), Some(user.id), None).unwrap();
    user.sudo(&mut k3d.command("down")).ok().says(&["is kept"]);
}

#[test]
fn with_the_users_home_root_keeps_to_its_own_unless_it_has_clusters_there() {
    let (cluster, user) = (Cluster::planned(), User::new());
    let sudo_keeping_home =
        |line| user.sudo(cluster.command(line).env_remove("K3D_GPU_STATE_DIR").env("HOME", user.home.path()));
    let folder = user.home.path().join(".local/state/k3d-gpu/clusters").join(&cluster.name);
    run(user.command("mkdir", "-p").arg(&folder)).ok();
    fs::write(folder.join("cluster.json"), "{").unwrap();
    sudo_keeping_home("logs").exits(1).says(&["there is no cluster"]);

    for made_by_root in folder.ancestors().take(2) {
        chown(made_by_root, Some(0), Some(0)).unwrap();
    }
    sudo_keeping_home("stop").exits(1).says(&["is damaged", &folder.to_string_lossy()]);
}
