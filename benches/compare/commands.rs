//! k3d-gpu's commands against the same steps done with kubectl and with Helm.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    support::{fixtures::*, *},
    table::{Side, Table, milliseconds},
};

const ROUNDS: usize = 3;
/// For `owner` and `run`, which are so short that one hiccup of the machine's doubles them.
const SAMPLES_IN_A_ROUND: usize = 15;
/// kubelet looks at its pods once a second, which moves either side by that much.
const STARTS: usize = 7;
const UNCHANGED: &str = "`sandbox up`, nothing to do / kubectl";
const UNCHANGED_HELM: &str = "`sandbox up`, nothing to do / Helm";
const FIRST: &str = "first `sandbox up --no-wait` / kubectl";
const FIRST_HELM: &str = "first `sandbox up --no-wait` / Helm";
const OWNER: &str = "`sandbox owner` / kubectl's two reads";
const RUN: &str = "`sandbox run -- true` / kubectl";
const DOWN: &str = "`sandbox down` / kubectl, profile then manifest";
const DOWN_AT_ONCE: &str = "`sandbox down` / one `kubectl delete` of all";

struct Bench<'a> {
    cluster: &'a Cluster,
    table: &'a mut Table,
}

impl Bench<'_> {
    fn measure(&mut self, rows: &[&str], side: Side, work: impl FnOnce()) {
        // The cluster's own work after the last step would be charged to this one.
        std::thread::sleep(Duration::from_secs(2));
        let mut time = 0.0;
        let requests = self.cluster.requests_during(|| time = milliseconds(work));
        let requests = BTreeSet::from_iter(
            requests.iter().filter(|it| it["user"]["username"] == "admin").map(|it| text(&it["auditID"])),
        );
        for row in rows {
            self.table.add(&format!("{row}, ms"), side, time);
            self.table.add(&format!("{row}, requests"), side, requests.len() as f64);
        }
    }
}

/// The objects that k3d-gpu would apply, as files and as a chart.
fn write_peers_files(cluster: &Cluster) -> Value {
    cluster.k3d("sandbox up").ok();
    let as_applied = |object: Value| {
        let metadata = json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]})
    };
    let ours = cluster.list(&format!("networkpolicy,sandboxtemplate,sandboxwarmpool -n agent-sandbox -l {LABEL}"));
    let profile = Vec::from_iter([namespace("agent-sandbox")].into_iter().chain(ours.into_iter().map(as_applied)));
    cluster.k3d("sandbox down").ok();
    let controller = [vec![namespace(SYSTEM)], controller_in(SYSTEM, &cluster.builtin().controller)].concat();
    let save = |file: &str, parts: &[&[Value]]| {
        cluster
            .write(file, parts.concat().iter().map(|it| format!("---\n{}", to_yaml(it).unwrap())).collect::<String>());
    };
    save("manifest.yml", &[&controller, &crds()]);
    save("profile.yml", &[&profile]);
    save("claim.yml", &[&[claim("agent-sandbox", "job", "python-ecores")]]);
    save("chart/crds/all.yaml", &[&crds()]);
    save("chart/templates/all.yaml", &[&controller, &profile]);
    // Without --wait, Helm does not wait for its CRDs and fails on the profile. With no replica it waits for no pod.
    let templates = std::fs::read_to_string(cluster.path("chart/templates/all.yaml")).unwrap();
    let scalable = templates.replacen("\n  template:\n", "\n  replicas: {{ .Values.replicas }}\n  template:\n", 1);
    cluster.write("chart/templates/all.yaml", scalable);
    cluster.write("chart/Chart.yaml", "apiVersion: v2\nname: sandbox\nversion: 1.0.0\n");
    profile.into_iter().find(|it| it["kind"] == "SandboxTemplate").unwrap()
}

pub fn compare(table: &mut Table) {
    let cluster = &Cluster::up();
    write_peers_files(cluster);
    let mut bench = Bench { cluster, table };
    let ours = |line: &str| drop(cluster.k3d(line).ok());
    let kubectl = |line: &str| drop(cluster.kubectl(line));
    let helm =
        |replicas: u8| cluster.helm(&format!("upgrade --install sandbox ./chart --wait --set replicas={replicas}"));
    let all_crds = format!("crd {}", CRDS.join(" "));
    let reads =
        || [CONTROLLER, &all_crds].iter().for_each(|what| kubectl(&format!("get {what} --ignore-not-found -o name")));
    let await_pool =
        || kubectl("wait swp python-ecores -n agent-sandbox --for jsonpath={.status.readyReplicas}=1 --timeout 90s");
    let install = |wait: bool| {
        reads();
        kubectl("apply -f manifest.yml");
        kubectl(&format!("wait {all_crds} --for condition=Established"));
        wait.then(|| kubectl(&format!("rollout status {CONTROLLER}")));
        let labelled = CRDS.map(|name| format!("crd/{name}")).join(" ");
        kubectl(&format!(
            "label -n {SYSTEM} deployment/agent-sandbox-controller namespace/{SYSTEM} {labelled} --overwrite {LABEL}=k3d-gpu"
        ));
        kubectl("apply -f profile.yml");
        wait.then(await_pool);
    };
    let run_by_hand = || {
        kubectl("create -f claim.yml");
        let pod = cluster.kubectl("wait -f claim.yml --for condition=Ready -o jsonpath={.status.sandbox.name}");
        kubectl(&format!("exec {pod} -n agent-sandbox -- true"));
        kubectl("delete -f claim.yml --wait=false");
    };
    let await_refill = || {
        // The pool's count trails a hand-over.
        std::thread::sleep(Duration::from_millis(500));
        await_pool();
    };
    for _ in 0..ROUNDS {
        bench.measure(&[FIRST, FIRST_HELM], Side::Ours, || ours("sandbox up --no-wait"));
        ours("sandbox up");
        bench.measure(&[UNCHANGED, UNCHANGED_HELM], Side::Ours, || ours("sandbox up"));
        for _ in 0..SAMPLES_IN_A_ROUND {
            bench.measure(&[RUN], Side::Ours, || ours("sandbox run -- true"));
            await_refill();
            bench.measure(&[RUN], Side::Peer, run_by_hand);
            await_refill();
            bench.measure(&[OWNER], Side::Ours, || ours("sandbox owner"));
            bench.measure(&[OWNER], Side::Peer, reads);
        }
        bench.measure(&[DOWN, DOWN_AT_ONCE], Side::Ours, || ours("sandbox down --strict"));

        bench.measure(&[FIRST], Side::Peer, || install(false));
        await_pool();
        bench.measure(&[UNCHANGED], Side::Peer, || install(true));
        bench.measure(&[DOWN], Side::Peer, || {
            ["profile", "manifest"].iter().for_each(|file| kubectl(&format!("delete -f {file}.yml --ignore-not-found")))
        });

        bench.measure(&[FIRST_HELM], Side::Peer, || helm(0));
        helm(1);
        await_pool();
        bench.measure(&[UNCHANGED_HELM], Side::Peer, || helm(1));
        bench.measure(&[DOWN_AT_ONCE], Side::Peer, || {
            kubectl("delete -f profile.yml -f manifest.yml --ignore-not-found")
        });
        kubectl("delete secret -l owner=helm");
    }
}

/// A pool's pod with no Sandbox. The firewall goes by its labels, and the runtime does not start with an open network.
pub fn bare_pod(template: &Value, name: &str) -> Value {
    object("v1", "Pod", "default", name, template["spec"]["podTemplate"].clone())
}

/// The peer is the same services with no agent-sandbox: the cluster, and one pod of the profile made directly.
pub fn from_nothing(table: &mut Table) {
    const ROW: &str = "`up`, `sandbox up` and `run` / a first ready pod, ms";
    let template = write_peers_files(&Cluster::up());
    let pod = bare_pod(&template, "first");
    for _ in 0..STARTS {
        let cluster = Cluster::planned();
        let up = milliseconds(|| drop(cluster.k3d("up --driver local").ok()));
        let rest =
            milliseconds(|| ["sandbox up", "sandbox run -- true"].iter().for_each(|line| drop(cluster.k3d(line).ok())));
        table.add(ROW, Side::Ours, up + rest);
        drop(cluster);

        let cluster = Cluster::planned();
        let bare = milliseconds(|| {
            cluster.k3d("up --driver local").ok();
            cluster.create_all([pod.clone()]);
            cluster.kubectl("wait pod first --for condition=Ready");
        });
        table.add(ROW, Side::Peer, bare);
        table.add("`up` alone / a first ready pod, ms", Side::Ours, up);
        table.add("`up` alone / a first ready pod, ms", Side::Peer, bare);
    }
}
