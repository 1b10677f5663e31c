//! One sandbox cannot take the machine.

use std::fs;

use crate::support::{fixtures::*, *};

const LIMIT: u64 = 100 << 20;

#[test]
fn processes_and_disk_are_limited_by_default_and_status_says_so() {
    let cluster = SharedCluster::with_sandboxes("");
    // Threads count as processes do, and are cheaper to make.
    let threads = "import os, threading, time
threading.stack_size(65536)
try:
    for _ in range(2400): threading.Thread(target=time.sleep, args=[60], daemon=True).start()
except RuntimeError: pass
print(threading.active_count(), flush=True)
os._exit(0)";
    let count: u32 = run(cluster.command("sandbox run -- python3 -c").arg(threads)).ok().stdout.trim().parse().unwrap();
    assert!((2000..2048).contains(&count), "{count}");
    cluster.k3d("sandbox status").ok().says(&["disk 10Gi (enforced), processes 2048"]);
    let template = cluster.get("sandboxtemplate python-ecores -n agent-sandbox");
    assert_eq!(container_in(&mut template.clone())["resources"]["limits"]["ephemeral-storage"], "10Gi");
}

/// A kept sandbox with a limit of 100Mi, a file that must last, and an idle process that must live.
struct Small<'a> {
    cluster: &'a Cluster,
    name: String,
}

impl<'a> Small<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let small = Self { cluster, name: cluster.keep() };
        small.shell("echo precious >/app/kept; sleep 3600 >/dev/null 2>&1 & echo $! >/app/idle").ok();
        small
    }

    fn shell(&self, line: &str) -> Ran {
        run(self.cluster.command(&format!("sandbox exec {} --timeout 100s -- sh -c", self.name)).arg(line))
    }

    fn pod(&self) -> Value {
        self.cluster.get(&format!("pod {} -n agent-sandbox", self.cluster.pod_of(&self.name)))
    }

    /// The writer fails by the limit, and what it leaves can be read and deleted.
    #[track_caller]
    fn stops(&self, writer: &str) {
        let ran = self.shell(&format!("mkdir /app/w; cd /app/w; {writer}")).says(&["disk limit is 100Mi"]);
        assert!(![Some(0), Some(124), Some(125)].contains(&ran.code), "{writer}: {:?}", ran.code);
        let taken: u64 = self.shell("du -sk /app | cut -f1").ok().stdout.trim().parse().unwrap();
        assert!(taken << 10 < 8 * LIMIT, "{writer}: {taken} KiB");
        assert_eq!(
            self.shell("kill -0 $(cat idle) && cat kept && rm -rf w /etc/w* /workspace/*").ok().stdout,
            "precious\n"
        );
        self.shell("head -c 50M /dev/zero >fits && rm fits").ok();
    }
}

const FILL: &str = "n=0; while head -c 10M /dev/zero >$((n += 1)); do :; done; exit 9";

#[test]
fn the_disk_limit_stops_each_kind_of_writer_and_the_sandbox_works_on() {
    let cluster = SharedCluster::with_controller();
    let limited_as = |user: u32| {
        let change = |template: &mut Value| {
            let resources = &mut container_in(template)["resources"];
            resources["limits"]["ephemeral-storage"] = "100Mi".into();
            resources["requests"]["ephemeral-storage"] = "10Mi".into();
            template["spec"]["podTemplate"]["spec"]["securityContext"] = json!({"runAsUser": user});
        };
        cluster.use_profile(change, &[]);
        cluster.k3d("sandbox up --cpu 400m").ok();
        Small::new(&cluster)
    };
    let small = limited_as(1000);
    let python = |body: &str| format!("python3 -c 'import os, tempfile\nheld = []\nfor n in range(10**6): {body}'");
    small.stops(FILL);
    small.stops("n=0; while :; do head -c 10M /dev/zero >$((n += 1)); done 2>/dev/null");
    small.stops(&python("open(str(n), \"w\")"));
    small.stops(&python("held.append(tempfile.TemporaryFile()); held[-1].write(bytes(10 << 20))"));
    small.stops("fallocate -l 1G big");
    small.stops(&format!("cd /workspace; {FILL}"));
    small.stops(&python("held.append(tempfile.TemporaryFile(dir=\"/\")); held[-1].write(bytes(10 << 20))"));

    // Space that was only reserved is given back, and what was written stays.
    let reserve = "import ctypes, os
def reserve(name, text, keeps_size):
    file = os.open(name, os.O_WRONLY | os.O_CREAT)
    os.write(file, text)
    assert ctypes.CDLL(None).fallocate(file, keeps_size, ctypes.c_long(0), ctypes.c_long((90 + 400 * keeps_size) << 20)) == 0
reserve(\"data\", b\"line\\n\" * 99998 + b\"last\\n\", 0)
reserve(\"past\", b\"end\\n\", 1)";
    small.shell(&format!("mkdir w; cd w; python3 -c '{reserve}'")).ok();
    eventually("the space", || small.shell("[ $(du -sm w | cut -f1) -lt 10 ]").code == Some(0));
    assert_eq!(small.shell("head -n 99999 w/data | tail -n 1; cat w/past; rm -r w").ok().stdout, "last\nend\n");
    assert_eq!(small.pod()["status"]["containerStatuses"][0]["restartCount"], 0);

    cluster.k3d(&format!("sandbox run --result r.json --download 1 -- sh -c '{FILL}'")).exits(9);
    let result: Value = serde_json::from_slice(&fs::read(cluster.path("r.json")).unwrap()).unwrap();
    assert_eq!((text(&result["reason"]), cluster.path("1").metadata().unwrap().len()), ("disk-full", 10 << 20));

    limited_as(0).stops(&FILL.replace(">$(", ">/etc/w$("));
}

#[test]
fn a_full_sandbox_serves_its_files_and_outlasts_a_restart_until_it_is_far_past_its_limit() {
    let cluster = Cluster::up();
    cluster.up_pools("p.yaml", json!({"small": {"disk": "100Mi"}}), "").ok();
    let small = Small::new(&cluster);
    small.shell(FILL).exits(9);
    // kubelet would evict it within a minute or two.
    let path = format!("/api/v1/nodes/{}/proxy/configz", name(&cluster.node()));
    let settings = cluster.request(::http::Method::GET, &path, None).unwrap();
    assert_eq!(settings["kubeletconfig"]["localStorageCapacityIsolation"], false);
    cluster.k3d("stop").ok();
    cluster.k3d("up").ok();
    let more = "head -c 1M /dev/zero >more";
    eventually("the limit", || small.shell(more).code == Some(153));
    cluster.k3d(&format!("sandbox cp {}:/app/1 copy", small.name)).ok();
    assert_eq!(cluster.path("copy").metadata().unwrap().len(), 10 << 20);

    let forward = format!("port-forward -n agent-sandbox pod/{} :8888", name(&small.pod()));
    let mut forward = Background::start(&mut cluster.tool("kubectl", &forward));
    let address = forward.first_line().split(' ').nth(2).unwrap().to_owned();
    let execute = |command: &str| {
        let request = json!({"command": command}).to_string();
        let answer = http(&address, "POST /execute", &["Content-Type: application/json"], request.as_bytes()).1;
        serde_json::from_slice::<Value>(&answer).unwrap()["exit_code"].clone()
    };
    let upload = || super::runtime::upload(&address, "kept", &"x".repeat(500_000));
    assert_eq!(upload(), 507);
    assert_eq!(http(&address, "GET /download/kept", &[], b""), (200, b"precious\n".to_vec()));
    assert_ne!(execute(more), 0);
    assert_eq!(execute("rm [0-9]*"), 0);
    assert_eq!(execute(more), 0);
    assert_eq!(upload(), 200);

    // No writer gets this far before it is killed, so the files come from outside.
    small.shell(FILL).exits(9);
    let pile = cluster.folder().join("lib/pile");
    fs::create_dir(&pile).unwrap();
    for number in 0..2500 {
        let file = fs::File::create(pile.join(number.to_string())).unwrap();
        nix::fcntl::posix_fallocate(&file, 0, 1_000_000).unwrap();
    }
    let volumes = format!("lib/kubelet/pods/{}/volumes/kubernetes.io~empty-dir", text(&small.pod()["metadata"]["uid"]));
    let volume = cluster.folder().join(&volumes).join("k3d-gpu-app");
    fs::rename(pile, volume.join("pile")).unwrap();
    small.shell("sleep 60").exits(125);
    cluster.k3d("sandbox ls").ok().says(&["FilesGone", "far past its disk limit of 100Mi"]);
}

#[test]
fn only_the_node_and_the_policys_clients_can_call_a_sandbox_of_a_pool() {
    let cluster = SharedCluster::with_sandboxes("");
    let kept = cluster.keep();
    cluster.k3d(&format!("sandbox exec {kept} --detach -- python3 -m http.server 7000")).ok();
    cluster.up_pools("p.yaml", json!({"of-file": {}}), "").ok();
    let spec = json!({"containers": [{"name": "main", "image": cluster.builtin().runtime}]});
    let caller = |namespace: &str, name: &str, labels: Value| {
        merged(pod(namespace, name), json!({"metadata": {"labels": labels}, "spec": spec}))
    };
    let service =
        json!({"spec": {"selector": {"k3d-gpu.io/pool": "of-file"}, "ports": [{"port": 80, "targetPort": 8888}]}});
    let of_another = json!({"spec": {"podTemplate": {"spec": spec}}});
    cluster.apply(&[
        caller("default", "plain", json!({"app": "sandbox-router"})),
        caller("agent-sandbox-system", "router", json!({"app": "sandbox-router"})),
        object("v1", "Service", "agent-sandbox", "pool", service),
        object("agents.x-k8s.io/v1beta1", "Sandbox", "default", "anothers", of_another),
    ]);
    let (plain, router) = ("plain", "router -n agent-sandbox-system");
    let address_of = |pod: &str| text(&cluster.await_ready(&format!("pod {pod}"))["status"]["podIP"]).to_owned();
    cluster.await_ready("sandbox anothers");
    let [anothers, ..] = ["anothers", plain, router].map(address_of);
    let sandbox = address_of(&format!("{} -n agent-sandbox", cluster.pod_of(&kept)));
    let service = text(&cluster.get("service pool -n agent-sandbox")["spec"]["clusterIP"]).to_owned();
    let [runtime, other_port] = [8888, 7000].map(|port| format!("{sandbox}:{port}"));
    let curl = |target: &str| format!("curl -s -m 20 http://{target}/");
    let call =
        |from: &str, target: &str| run(&mut cluster.tool("kubectl", &format!("exec {from} -- {}", curl(target))));

    const REFUSED: i32 = 7;
    call(router, &runtime).ok();
    eventually("the Service", || call(router, &service).code == Some(0));
    eventually("the server", || run(&mut cluster.inside(&curl(&other_port))).code == Some(0));
    call(router, &other_port).exits(REFUSED);
    call(plain, &format!("{anothers}:8888")).ok();
    for target in [&runtime, &other_port, &service] {
        call(plain, target).exits(REFUSED);
    }
    cluster.kubectl("label pod plain k3d-gpu.io/sandbox-client=true");
    eventually("a client's call", || call(plain, &runtime).code == Some(0));
    cluster.kubectl("label pod plain k3d-gpu.io/sandbox-client-");
    eventually("its refusal", || call(plain, &runtime).code == Some(REFUSED));
}

#[test]
fn under_either_runtime_the_memory_limit_ends_a_command_and_not_its_sandbox() {
    let suits_crun = cfg!(target_arch = "x86_64") && !std::fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap();
    for has_tools in [false, true] {
        let cluster = Cluster::planned();
        let mut up = cluster.command("up --driver local --offline");
        if !has_tools {
            up.env("K3D_GPU_TOOLS", cluster.path("no-tools"));
        }
        run(&mut up).ok();
        // More than a sandbox reserves, which gives it a high oom_score_adj.
        cluster.k3d("sandbox up --memory 300Mi").ok();
        let kept = cluster.keep();
        let states_of_runc = run(&mut cluster.inside("find /run/containerd/runc -name state.json")).stdout;
        assert_eq!(states_of_runc.is_empty(), has_tools && suits_crun);

        let pod = format!("{} -n agent-sandbox", cluster.pod_of(&kept));
        let score_of = |process| cluster.kubectl(&format!("exec {pod} -- cat /proc/{process}/oom_score_adj"));
        assert_eq!(score_of("self"), score_of("1"));
        cluster.k3d(&format!(r#"sandbox exec {kept} -- python3 -c "bytearray(b\"x\") * (600 << 20)""#)).exits(137);
        cluster.k3d(&format!("sandbox exec {kept} -- true")).ok();
        assert_eq!(cluster.get(&format!("pod {pod}"))["status"]["containerStatuses"][0]["restartCount"], 0);
    }
}
