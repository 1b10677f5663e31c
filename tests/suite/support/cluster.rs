//! A local cluster that lives as long as its test.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, OnceLock},
};

use futures::StreamExt;
use http::Method;
use k3d_gpu::{
    apply::{Connection, Rejection},
    cluster::{
        Kubeconfig,
        local::{self, Folder, images::Builtin},
    },
    object::{Object, random_suffix},
    transport,
};

use super::*;

pub struct Cluster {
    pub home: tempfile::TempDir,
    pub name: String,
    api: OnceLock<Connection>,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() && self.folder().init().is_some() {
            for what in ["pods,pvc", "events --field-selector type=Warning"] {
                println!("{}", run(&mut self.tool("kubectl", &format!("get {what} -A --request-timeout 10s"))).all());
            }
        }
        let down = self.k3d("down");
        if !std::thread::panicking() {
            down.ok();
        }
    }
}

impl Cluster {
    /// A name and a home, with nothing started yet.
    pub fn planned() -> Self {
        Self { home: tempfile::tempdir().unwrap(), name: format!("t{}", random_suffix(6)), api: OnceLock::new() }
    }

    pub fn up() -> Self {
        // Starting takes all CPUs; several at once would starve the tests that are under way.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (cluster, _turn) = (Self::planned(), ONE_AT_A_TIME.lock());
        cluster.k3d("up --driver local --offline").ok();
        cluster
    }

    /// One whose commands use `schemaless_manifest`, and that starts no pods.
    pub fn for_many_installs() -> Self {
        let cluster = Self::up();
        cluster.write("share/agent-sandbox.yml", fixtures::schemaless_manifest());
        cluster.kubectl(&format!("cordon {}", fixtures::name(&cluster.node())));
        cluster
    }

    pub fn with_sandboxes(flags: &str) -> Self {
        let cluster = Self::up();
        cluster.k3d(&format!("sandbox up --cpu 200m {flags}")).ok();
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn folder(&self) -> Folder {
        Folder::under(self.path("state"), &self.name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = isolated(BINARY, self.home.path(), line);
        command.env("K3D_GPU_CLUSTER", &self.name);
        command.envs(self.path("share").exists().then(|| ("K3D_GPU_SHARE", self.path("share"))));
        command
    }

    pub fn k3d(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    /// A command that the user with this id has typed. It runs as root, as through sudo.
    pub fn command_of(&self, user: u32, line: &str) -> Command {
        let mut command = self.command(line);
        command.env("SUDO_UID", user.to_string()).env("K3D_GPU_KUBECONFIG", self.folder().kubeconfig());
        command.env_remove("K3D_GPU_CLUSTER");
        command
    }

    /// From now on it stands in for another's cluster, and its firewall for a network plugin.
    pub fn disguise(&self) {
        self.kubectl("label node --all k3d-gpu.io/driver-");
    }

    /// As a pool's NetworkPolicy would.
    pub fn open_the_way_to_a_gateway_pod(&self) {
        for port in ["dport", "sport"] {
            run(&mut self.inside(&format!("nft insert rule inet k3d-gpu forward tcp {port} 3128 accept"))).ok();
        }
    }

    /// Returns the name of a new kept sandbox.
    #[track_caller]
    pub fn keep(&self) -> String {
        self.k3d("sandbox run --keep").ok().stdout.trim().into()
    }

    /// Writes a pool file with these pools, and applies it.
    pub fn up_pools(&self, file: &str, pools: Value, flags: &str) -> Ran {
        self.write(file, json!({"pools": pools}).to_string());
        self.k3d(&format!("sandbox up -f {file} {flags}"))
    }

    /// What a shell line prints in a new sandbox of a pool.
    #[track_caller]
    pub fn shell_in(&self, pool: &str, line: &str) -> String {
        run(self.command(&format!("sandbox run --pool {pool} -- sh -ec")).arg(line)).ok().stdout
    }

    /// The name of a claim's Sandbox, and so of its pod.
    pub fn pod_of(&self, claim: &str) -> String {
        super::fixtures::sandbox_of(&self.get(&format!("sandboxclaim {claim} -n agent-sandbox")))
    }

    /// Makes later commands use the built-in profile with a change to its template, and these objects too.
    pub fn use_profile(&self, change: impl Fn(&mut Value), more: &[Value]) {
        let mut objects = yaml(k3d_gpu::cluster::share::PROFILE.text);
        objects.iter_mut().filter(|object| object["kind"] == "SandboxTemplate").for_each(change);
        self.write("share/agent-sandbox-k3d.yml", objects.iter().chain(more).map(Value::to_string).collect::<String>());
    }

    /// A line that a report offers, typed into a shell that finds k3d-gpu.
    pub fn paste(&self, like: &Command, line: &str) -> Ran {
        let folder = Path::new(BINARY).parent().unwrap().display();
        run(&mut pasted(like, &format!("PATH={folder}:$PATH; {line}")))
    }

    /// Another program, as the cluster's administrator.
    pub fn tool(&self, program: impl AsRef<std::ffi::OsStr>, line: &str) -> Command {
        let mut command = isolated(program, self.home.path(), line);
        command.env("KUBECONFIG", self.folder().kubeconfig());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        run(&mut self.tool("kubectl", line)).ok().stdout
    }

    #[track_caller]
    pub fn helm(&self, line: &str) {
        run(&mut self.tool("helm", line)).ok();
    }

    #[track_caller]
    pub fn apply_with(&self, flags: &str, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        run_with(&mut self.tool("kubectl", &format!("apply --validate=false -f - {flags}")), list.as_bytes()).ok();
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        self.apply_with("", objects);
    }

    #[track_caller]
    pub fn patch(&self, what: &str, patch: Value) {
        self.kubectl(&format!("patch {what} --type merge -p '{patch}'"));
    }

    /// Null if there is no such object.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json --ignore-not-found --show-managed-fields")))
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        items(&self.get(what)["items"]).to_vec()
    }

    #[track_caller]
    pub fn has(&self, what: &str) -> bool {
        !self.get(what).is_null()
    }

    #[track_caller]
    pub fn await_ready(&self, what: &str) -> Value {
        eventually(&format!("{what} ready"), || fixtures::is_ready(&self.get(what)));
        self.get(what)
    }

    /// A pod counts as starting until the scheduler, admission or kubelet has said why it cannot. Returns the report.
    #[track_caller]
    pub fn await_failing_status(&self, reason: &str) -> Value {
        let mut report = Value::Null;
        eventually(&format!("a status that fails with {reason:?}"), || {
            let status = self.k3d("sandbox status -o json");
            report = status.json();
            status.code == Some(1) && status.stdout.contains(reason)
        });
        report
    }

    pub fn await_crds(&self) {
        self.kubectl("wait --for condition=Established crd --all --timeout 60s");
    }

    pub fn node(&self) -> Value {
        self.list("nodes").remove(0)
    }

    pub fn builtin(&self) -> Builtin {
        let recorded =
            |key: &str| text(&self.node()["metadata"]["annotations"][format!("k3d-gpu.io/{key}-image")]).to_owned();
        Builtin { controller: recorded("controller"), runtime: recorded("runtime") }
    }

    /// Gives the built-in controller's image another name.
    pub fn import_controller_as(&self, name: &str) {
        let [_, mut controller, _] = self.builtin().images_of(Path::new(BINARY)).unwrap();
        controller.name = name.into();
        local::load(&self.folder(), &[controller]).unwrap();
    }

    /// What k3d-gpu's command line wrote during `action`, from the API server's own audit log.
    pub fn writes_during(&self, action: impl FnOnce()) -> Vec<String> {
        writes(&self.requests_during(action), "k3d-gpu/")
    }

    pub fn requests_during(&self, action: impl FnOnce()) -> Vec<Value> {
        let read = || {
            let mut logs =
                Vec::from_iter(self.folder().join("log").read_dir().unwrap().flatten().map(|entry| entry.path()));
            logs.retain(|log| log.file_name().unwrap().to_string_lossy().starts_with("audit"));
            logs.sort();
            logs.iter().map(|log| fs::read_to_string(log).unwrap_or_default()).collect::<String>()
        };
        let mark = || {
            let mark = format!("mark-{}", random_suffix(10));
            self.request(Method::GET, &format!("/api/v1/namespaces/{mark}"), None).unwrap_err();
            eventually("the audit log's mark", || read().contains(&mark));
            mark
        };
        let first = mark();
        action();
        let (last, log) = (mark(), read());
        let lines =
            log.lines().skip_while(|line| !line.contains(&first)).skip(1).take_while(|line| !line.contains(&last));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn config(&self) -> kube::Config {
        Kubeconfig::read(&[self.folder().kubeconfig()]).unwrap().config(&format!("k3d-{}", self.name)).unwrap()
    }

    pub fn api(&self) -> Connection {
        let (_inside, limit) = (runtime().enter(), Duration::from_secs(600));
        let connect = || {
            let mut api = Connection::new(self.name.clone(), self.config(), limit, limit).unwrap();
            api.client = transport::client(self.config(), transport::Protocol::Multiplexed, "someone-else").unwrap();
            api
        };
        self.api.get_or_init(connect).within(limit)
    }

    pub fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Rejection> {
        block_on(self.api().send(method, path, "application/json", body))
            .map(|answer| serde_json::from_slice(&answer).unwrap_or_default())
    }

    /// The objects of a collection, quicker than kubectl gives them.
    pub fn collection(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.request(Method::GET, path, None).unwrap()["items"].take()).unwrap_or_default()
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let api = &self.api();
        block_on(futures::stream::iter(objects).for_each_concurrent(64, async |object| {
            create(api, &object).await.unwrap();
        }));
    }

    /// A kubeconfig for a new ServiceAccount that has these rules in the whole cluster.
    pub fn user_with(&self, name: &str, rules: Value) -> String {
        self.apply(&[
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "default"}}),
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
        ]);
        self.kubectl(&format!("create clusterrolebinding {name} --clusterrole {name} --serviceaccount default:{name}"));
        let mut kubeconfig = yaml_file(&self.folder().kubeconfig());
        kubeconfig["users"][0]["user"] = json!({"token": self.kubectl(&format!("create token {name}")).trim()});
        self.write(&format!("{name}.json"), kubeconfig.to_string()).display().to_string()
    }

    /// A command in the cluster's own network and PID namespaces.
    pub fn inside(&self, line: &str) -> Command {
        self.tool("nsenter", &format!("--target {} --net --pid --mount {line}", self.folder().init().unwrap().pid))
    }
}

pub async fn create(api: &Connection, object: &Value) -> Result<(), Rejection> {
    let id = Object::parse(object.clone()).unwrap().id;
    let kind = k3d_gpu::api::KINDS.into_iter().find(|kind| *kind == id.kind).unwrap_or(id.kind);
    api.send(Method::POST, &kind.path(id.namespace.as_deref()), "application/json", Some(object)).await.map(drop)
}

/// Each write that an agent made or tried, as `verb path`.
pub fn writes(requests: &[Value], agent: &str) -> Vec<String> {
    let wrote = |it: &&Value| {
        text(&it["userAgent"]).starts_with(agent) && !["get", "list", "watch"].contains(&text(&it["verb"]))
    };
    requests.iter().filter(wrote).map(|it| format!("{} {}", text(&it["verb"]), text(&it["requestURI"]))).collect()
}
