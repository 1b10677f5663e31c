//! A local cluster that lives as long as its test.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, OnceLock},
};

use futures::StreamExt;
use http::Method;
use k3d_gpu::testing::{Builtin, Folder, write_archive};
use kube::config::Kubeconfig;

use super::{
    api::{ApiClient, ApiError},
    *,
};

pub struct Cluster {
    pub home: tempfile::TempDir,
    pub name: String,
    api: OnceLock<ApiClient>,
    _watchdog: Background,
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

/// Removes the cluster and its home if this program ends with no `drop` of it, as when it is killed. The end of the
/// watchdog's input tells it so. Until then it holds a lock on `scripts/test`, for which that script waits.
fn watchdog(home: &Path, name: &str) -> Background {
    const SCRIPT: &str = r#"exec 9<"$0"; flock --shared 9; read -r _; "$1" down --cluster "$2" && rm -rf "$HOME""#;
    let mut shell = isolated("sh", home, "-c");
    shell.arg(SCRIPT).arg(repository().join("scripts/test")).args([BINARY, name]);
    // In a group of its own, it gets no Ctrl-C.
    shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Background::with_own_streams(&mut shell)
}

impl Cluster {
    /// A name and a home, with nothing started yet.
    pub fn planned() -> Self {
        let home = tempfile::tempdir().unwrap();
        let name = format!("t{}", random_suffix(6));
        Self { _watchdog: watchdog(home.path(), &name), home, name, api: OnceLock::new() }
    }

    /// A new cluster. Most tests take a `SharedCluster`, which costs far less.
    pub fn up() -> Self {
        let cluster = Self::planned();
        cluster.start(&tools());
        cluster
    }

    /// With the programs in this tools folder.
    pub fn start(&self, tools: &Path) {
        // Starting takes all CPUs; several at once would starve the tests that are under way.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        run(self.command("up --driver local --offline").env("K3D_GPU_TOOLS", tools)).ok();
    }

    pub fn with_sandboxes(flags: &str) -> Self {
        let cluster = Self::up();
        cluster.sandbox_up(flags);
        cluster
    }

    /// Makes the default pool, with sandboxes small enough that several fit on the node.
    #[track_caller]
    pub fn sandbox_up(&self, flags: &str) {
        self.k3d(&format!("sandbox up --cpu 200m {flags}")).ok();
    }

    /// From now on its commands use `schemaless_manifest`, and it starts no pods.
    pub fn make_installs_cheap(&self) {
        self.write("share/agent-sandbox.yml", fixtures::schemaless_manifest());
        self.kubectl(&format!("cordon {}", fixtures::name(&self.node())));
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
        let mut objects = yaml(k3d_gpu::testing::PROFILE.text);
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
        write_archive(&[controller], &mut fs::File::create(self.path("controller.tar")).unwrap()).unwrap();
        self.k3d("image import controller.tar").ok();
    }

    /// What k3d-gpu's command line wrote during `action`, from the API server's own audit log.
    pub fn writes_during(&self, action: impl FnOnce()) -> Vec<String> {
        writes(&self.requests_during(action), "k3d-gpu/")
    }

    /// The oldest first.
    pub fn audit_logs(&self) -> Vec<PathBuf> {
        let mut logs = Vec::from_iter(self.folder().join("log").read_dir().unwrap().flatten().map(|it| it.path()));
        logs.retain(|log| log.file_name().unwrap().to_string_lossy().starts_with("audit"));
        logs.sort();
        logs
    }

    pub fn requests_during(&self, action: impl FnOnce()) -> Vec<Value> {
        let read = || String::from_iter(self.audit_logs().iter().flat_map(fs::read_to_string));
        let mark = || {
            let mark = format!("mark-{}", random_suffix(10));
            self.request(Method::GET, &format!("/api/v1/namespaces/{mark}"), None).unwrap_err();
            eventually("the audit log's mark", || read().contains(&mark));
            mark
        };
        let first = mark();
        action();
        let last = mark();
        let mut log = String::new();
        // A read can miss a file while the log is rotated.
        eventually("both marks", || {
            log = read();
            log.contains(&first) && log.contains(&last)
        });
        let lines =
            log.lines().skip_while(|line| !line.contains(&first)).skip(1).take_while(|line| !line.contains(&last));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn config(&self) -> kube::Config {
        let kubeconfig = Kubeconfig::read_from(self.folder().kubeconfig()).unwrap();
        let options = Default::default();
        let mut config =
            futures::executor::block_on(kube::Config::from_custom_kubeconfig(kubeconfig, &options)).unwrap();
        // kube takes one from the environment, for loopback too.
        config.proxy_url = None;
        config
    }

    pub fn api(&self) -> ApiClient {
        self.api.get_or_init(|| ApiClient::new(self.config())).clone()
    }

    pub fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        block_on(self.api().request(method, path, body))
    }

    /// The objects of a collection, quicker than kubectl gives them.
    pub fn collection(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.request(Method::GET, path, None).unwrap()["items"].take()).unwrap_or_default()
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let api = &self.api();
        block_on(futures::stream::iter(objects).for_each_concurrent(64, async |object| {
            api.create(&object).await.unwrap();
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

    /// A command that shares only the cluster's network. Unlike one `inside`, it ends when its `Background` does.
    pub fn in_its_network(&self, line: &str) -> Command {
        self.tool("nsenter", &format!("--target {} --net {line}", self.folder().init().unwrap().pid))
    }

    /// A command in the cluster's own network and PID namespaces.
    pub fn inside(&self, line: &str) -> Command {
        self.tool("nsenter", &format!("--target {} --net --pid --mount {line}", self.folder().init().unwrap().pid))
    }
}

/// Each write that an agent made or tried, as `verb path`.
pub fn writes(requests: &[Value], agent: &str) -> Vec<String> {
    let wrote = |it: &&Value| {
        text(&it["userAgent"]).starts_with(agent) && !["get", "list", "watch"].contains(&text(&it["verb"]))
    };
    requests.iter().filter(wrote).map(|it| format!("{} {}", text(&it["verb"]), text(&it["requestURI"]))).collect()
}
