//! A command works on the cluster that was meant.

use std::{
    fs,
    net::TcpListener,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    process::Command,
};

use nix::sys::signal::Signal;

use crate::support::{k3d::*, user::User, *};

/// With nothing in the surroundings that names the cluster.
fn bare(cluster: &Cluster, line: &str) -> Command {
    let mut command = cluster.command(line);
    command.env_remove("K3D_GPU_CLUSTER");
    command
}

/// Of a cluster that is gone: nothing listens on its port any more.
fn stale_kubeconfig(context: &str) -> String {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let cluster = json!({"server": format!("https://{address}"), "insecure-skip-tls-verify": true});
    let contexts = json!([{"name": context, "context": {"cluster": "gone"}}]);
    json!({"current-context": context, "contexts": contexts, "clusters": [{"name": "gone", "cluster": cluster}]})
        .to_string()
}

#[test]
fn a_target_flag_that_would_be_ignored_is_a_usage_error() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("list", listed_as_ours(1));
    home.write("calls", "");
    home.write("shared.yaml", stale_kubeconfig("k3d-gpu"));
    k3d.run("down --context k3d-scratch").exits(2).says(&["--cluster scratch"]);
    for command in ["up", "stop", "down", "logs", "kubeconfig", "image ls", "image rm a:1", "image import --builtin"] {
        k3d.run(&format!("{command} --context prod")).exits(2).says(&["takes no --context"]);
        k3d.run(&format!("--kubeconfig shared.yaml {command} --cluster gpu")).exits(2).says(&["no --kubeconfig"]);
    }
    for command in
        ["list", "version", "manifest", "completions bash", "doctor --setup-script", "image build -f p data -o x"]
    {
        for flag in ["--cluster", "--context", "--kubeconfig"] {
            k3d.run(&format!("{command} {flag} lab")).exits(2).says(&[&format!("leave {flag} out")]);
        }
    }
    for command in ["sandbox down", "sandbox run --keep", "mcp", "test", "doctor"] {
        for other in ["--context k3d-gpu", "--kubeconfig shared.yaml"] {
            k3d.run(&format!("{command} --cluster scratch {other}")).exits(2).says(&["--cluster scratch", other]);
        }
    }
    for line in ["--cluster scratch down --cluster gpu", "sandbox --context=a down --context b"] {
        k3d.run(line).exits(2).says(&["given twice"]);
    }
    assert_eq!(k3d.run("down --context prod -o json").exits(2).json()["problems"][0]["reason"], "usage");

    // That file's context has the default cluster's name, but it is another cluster.
    for (variable, value) in [("K3D_GPU_KUBECONFIG", "shared.yaml"), ("K3D_GPU_CONTEXT", "k3d-scratch")] {
        for line in ["down", "stop", "image rm a:1", "image import --builtin"] {
            run(k3d.command(line).env(variable, value)).exits(2).says(&[variable, "--cluster gpu"]);
        }
        run(k3d.command("logs").env(variable, value)).ok().says(&["warning", variable]);
    }
    run(k3d.command("down").env("K3D_GPU_CLUSTER", std::ffi::OsStr::from_bytes(b"caf\xe9"))).exits(2);
    assert_eq!(k3d.changing_calls(), [""; 0]);
    run(k3d.command("--cluster gpu down --cluster gpu").env("K3D_GPU_CONTEXT", "prod")).ok().says(&["is removed"]);
}

#[test]
fn a_flag_wins_over_a_variable_and_the_cluster_that_runs_over_a_stale_file() {
    let cluster = SharedCluster::empty();
    let name = &cluster.name;
    let context = format!("k3d-{name}");
    let own = cluster.k3d("kubeconfig").ok().stdout;
    cluster.write("own.yaml", &own);
    cluster.write("shared.yaml", stale_kubeconfig("shared"));
    let stale = cluster.write("stale.yaml", stale_kubeconfig(&context));
    let reaches = |mut command: Command, variable: &str, value: &str| {
        let ran = run(command.args(["sandbox", "owner", "--timeout", "20s"]).env(variable, value));
        assert_eq!(ran.ok().stdout, "none\n");
    };
    for flags in [
        format!("--cluster {name}"),
        format!("--context {context}"),
        "--kubeconfig own.yaml".into(),
        format!("--cluster {name} --kubeconfig own.yaml"),
        format!("--cluster {name} --context {context}"),
    ] {
        reaches(bare(&cluster, &flags), "K3D_GPU_KUBECONFIG", "shared.yaml");
        reaches(bare(&cluster, &flags), "K3D_GPU_CONTEXT", "shared");
        reaches(bare(&cluster, &flags), "KUBECONFIG", "stale.yaml");
    }
    reaches(cluster.command(""), "KUBECONFIG", "stale.yaml");
    let failure = cluster.k3d("sandbox owner --kubeconfig stale.yaml --timeout 1s");
    failure.exits(1).says(&[&stale.to_string_lossy()]);
    let failure =
        run(bare(&cluster, "sandbox owner --context shared --timeout 1s").env("KUBECONFIG", "own.yaml:shared.yaml"));
    failure.exits(1).says(&[&cluster.path("shared.yaml").to_string_lossy()]);

    // A file that leads to this very cluster keeps its user.
    let nobody = cluster.user_with("nobody", json!([]));
    run(cluster.command("sandbox owner").env("KUBECONFIG", nobody)).exits(1).says(&["serviceaccount:default:nobody"]);

    // What cannot take the flag that was typed gets the name that means the same.
    let advice = run(&mut bare(&cluster, "test --kubeconfig own.yaml")).exits(1).stderr;
    assert!(advice.contains("`k3d-gpu doctor --kubeconfig own.yaml`"), "{advice}");
    let mut proxy = Background::start(&mut bare(&cluster, "sandbox proxy --port 0 --kubeconfig own.yaml"));
    let stderr = proxy.child().stderr.as_mut().unwrap();
    let hint =
        std::iter::repeat_with(|| line_of(&mut *stderr)).take(5).find(|line| line.contains("`k3d-gpu kubeconfig"));
    assert!(hint.as_ref().is_some_and(|hint| hint.contains(&format!(" --cluster {name}`"))), "{hint:?}");

    // k3d has made its cluster anew since each of these was written.
    let k3d = K3d::lending(&cluster);
    for file in [".kube/config", "state/kubeconfig-gpu", "stale.yaml"] {
        cluster.write(file, stale_kubeconfig("k3d-gpu"));
        reaches(k3d.command(""), "KUBECONFIG", "stale.yaml");
    }
    // The variable leads to the default cluster itself, so there is no doubt.
    cluster.write("list", listed_as_ours(1));
    run(k3d.command("down").env("K3D_GPU_KUBECONFIG", "real-kubeconfig")).ok().says(&["cluster gpu is removed"]);
}

#[test]
fn advice_carries_the_flags_that_chose_the_target() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    for line in ["stop", "logs", "kubeconfig", "image ls", "doctor", "sandbox ls", "mcp"] {
        k3d.run(&format!("{line} --cluster lab")).says(&["`k3d-gpu up --cluster lab`"]);
    }
    k3d.run("sandbox ls --context k3d-lab").says(&["`k3d-gpu up --cluster lab`"]);
    k3d.run("sandbox ls --context prod").says(&["`k3d-gpu up --cluster <NAME>`"]);

    home.write("list", listed_as_ours(1).replace(r#""gpu""#, r#""lab""#));
    home.write("hang-delete", "");
    for (line, variable) in [("down --cluster lab", ""), ("down", "lab")] {
        let mut down = Background::start(k3d.command(line).env("K3D_GPU_CLUSTER", variable));
        let _ = await_hung(&home);
        down.signal(Signal::SIGINT);
        down.finish().exits(1).says(&["k3d-gpu down --cluster lab` removes what is left"]);
    }
    fs::remove_file(home.path("hang-delete")).unwrap();
    home.write("fail-delete", "device is busy");
    k3d.run("down --cluster lab").exits(1).says(&["`k3d-gpu doctor --cluster lab`"]);
}

#[test]
fn a_kubeconfig_that_is_printed_to_a_file_is_its_owners_alone() {
    let home = Cluster::planned();
    let k3d = K3d::new(&home);
    home.write("list", listed_as_ours(1));
    home.write("real-kubeconfig", "the credentials");
    let mode = |file: &str| home.path(file).metadata().unwrap().permissions().mode() & 0o777;
    for (flags, file) in [("", "gpu.yaml"), ("-o json", "gpu.json")] {
        home.paste(&k3d.command(""), &format!("umask 022; k3d-gpu kubeconfig {flags} >{file}")).ok();
        assert!(fs::read_to_string(home.path(file)).unwrap().contains("the credentials"));
        assert_eq!(mode(file), 0o600);
    }
    home.paste(&k3d.command(""), "umask 022; k3d-gpu kubeconfig --cluster absent >failure").exits(1);
    assert_eq!(mode("failure"), 0o644);

    // Only a file's owner can close it to others.
    let user = User::new();
    let folder = user.home.path().join(".local/state/k3d-gpu/clusters/gpu");
    run(user.command("mkdir", "-p").arg(&folder)).ok();
    fs::write(folder.join("kubeconfig"), "the credentials").unwrap();
    let of_root = fs::File::create(home.write("of-root", "")).unwrap();
    of_root.set_permissions(fs::Permissions::from_mode(0o666)).unwrap();
    let ran = run(user.command(user.home.path().join("k3d-gpu"), "kubeconfig").stdout(of_root));
    ran.exits(1).says(&["unreadable to other users"]);
    assert_eq!(fs::read_to_string(home.path("of-root")).unwrap(), "");
}
