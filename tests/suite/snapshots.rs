//! What the program prints, whole, with its exit code and with stdout and stderr apart.

use crate::support::{fixtures::*, k3d::*, *};

/// What differs from run to run.
const FILTERS: [(&str, &str); 10] = [
    (r"(?m)^.*(done in [0-9.]+s|\([0-9.]+m?s\))\n", ""),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:[port]"),
    (r"sb-[0-9a-z]{8}", "sb-[suffix]"),
    (r"python-ecores-[0-9a-z]{5}", "python-ecores-[abc]"),
    (r"(controller|runtime):\S+-[0-9a-f]{8}", "$1:[tag]"),
    (r"\d{4}-\d\d-\d\dT[0-9:]{8}Z", "[time]"),
    (r"\d+\.\d+ [KMG]iB", "[size]"),
    (r"(?m)^k3d-gpu \d+\.\d+\.\d+$", "k3d-gpu [version]"),
    (r"`(sudo )?[^` ]*/k3d-gpu ", "`k3d-gpu "),
    (r" +\n", "\n"),
];

struct Transcript<'a> {
    home: &'a Cluster,
    text: String,
}

impl<'a> Transcript<'a> {
    fn of(home: &'a Cluster) -> Self {
        Self { home, text: String::new() }
    }

    fn add(&mut self, line: &str, ran: &Ran) {
        let Ran { code, stdout, stderr } = ran;
        self.text += &format!("$ k3d-gpu {line}\n--- exit {}\n", code.unwrap());
        self.text += &format!("--- stdout\n{stdout}--- stderr\n{stderr}\n");
    }

    fn run(&mut self, line: &str) -> Ran {
        let ran = self.home.k3d(line);
        self.add(line, &ran);
        ran
    }

    #[track_caller]
    fn pin(self, name: &str) {
        let text = self.text.replace(&self.home.name, "example").replace(self.home.home.path().to_str().unwrap(), "~");
        let mut settings = insta::Settings::clone_current();
        settings.set_filters(FILTERS);
        settings.bind(|| insta::assert_snapshot!(name, text));
    }
}

#[test]
fn the_life_of_a_cluster_and_its_sandboxes() {
    let cluster = Cluster::planned();
    let mut transcript = Transcript::of(&cluster);
    for line in [
        "up --driver local --offline",
        "up",
        "list",
        "sandbox owner",
        "sandbox status",
        "sandbox ls",
        "sandbox run -- true",
    ] {
        transcript.run(line);
    }
    for line in ["sandbox up --cpu 200m", "sandbox up --cpu 200m", "sandbox up --cpu 200m --verbose"] {
        transcript.run(line);
    }
    for line in ["sandbox status", "sandbox owner -o json", "test"] {
        transcript.run(line);
    }
    transcript.add("sandbox status, at 100 columns", &run(cluster.command("sandbox status").env("COLUMNS", "100")));
    transcript.run("sandbox run -- sh -c 'echo out; echo err >&2; exit 3'");
    transcript.run("sandbox run -- gcc");
    transcript.run("sandbox run --gpu -- true");
    let kept = transcript.run("sandbox run --keep").stdout.trim().to_owned();
    transcript.run("sandbox ls");
    transcript.run(&format!("sandbox exec {kept} --timeout 3s -- sleep 60"));
    transcript.run(&format!("sandbox cp {kept}:absent ."));
    transcript.run("sandbox cp here there");
    transcript.run("sandbox exec absent -- true");
    cluster.apply(&[claim(PROFILE, "theirs", "absent")]);
    transcript.run(&format!("sandbox rm {kept} theirs"));
    transcript.run(&format!("sandbox rm {kept} -o json"));
    cluster.kubectl(&format!("delete sandboxclaim theirs -n {PROFILE}"));
    cluster.keep();
    for line in ["stop", "sandbox status", "down", "down"] {
        transcript.run(line);
    }
    transcript.pin("life");
}

#[test]
fn an_install_and_its_removal() {
    let cluster = SharedCluster::for_many_installs();
    let mut transcript = Transcript::of(&cluster);
    transcript.run("sandbox up --no-wait --controller upstream");
    cluster.await_crds();
    cluster.apply(&[sandbox("default", "theirs")]);
    transcript.run("sandbox down --strict");
    cluster.kubectl("delete sandbox theirs");
    transcript.run("sandbox down");
    transcript.pin("install");
}

#[test]
fn with_k3d_and_with_no_cluster() {
    let home = Cluster::planned();
    let mut transcript = Transcript::of(&home);
    for line in
        ["version", "list", "stop", "logs", "kubeconfig", "sandbox ls", "sandbox ls -o json", "up --what -o json"]
    {
        transcript.run(line);
    }
    home.k3d("completions bash").ok().says(&["--reclaim"]);
    home.k3d("sandbox").exits(2).says(&["adopt", "keeps"]);
    let k3d = K3d::new(&home);
    home.write("fail-create", "port is already allocated");
    transcript.add("up", &k3d.run("up"));
    home.write("list", listed(json!({}), 1));
    for line in ["up", "stop", "down"] {
        transcript.add(line, &k3d.run(line));
    }
    transcript.pin("no_cluster");
}
