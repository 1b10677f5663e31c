//! What a cluster held before any test used it, and the way back there.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use http::Method;

use super::{api::ApiClient, *};

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const METADATA: &str = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList";
const FIREWALL: &str = "table inet k3d-gpu";
const IMAGES: &str = "ctr --namespace k8s.io images";
/// Past this, a new cluster is the quicker way.
const RESET_WITHIN: Duration = Duration::from_secs(60);
/// Admission looks at its policies and webhooks once a second, and applies a deleted one until then.
const ADMISSION_FORGETS_AFTER: Duration = Duration::from_secs(2);

/// Every object of the API server but the events, by its path.
pub struct Objects(BTreeMap<String, Value>);

impl Objects {
    /// Once the control plane has stopped adding to them.
    pub fn settled(cluster: &Cluster) -> Self {
        let read = || block_on(Self::read(&cluster.api())).unwrap();
        let mut objects = read();
        eventually("a cluster at rest", || {
            std::thread::sleep(Duration::from_secs(1));
            let before = std::mem::replace(&mut objects, read());
            before.0.len() == objects.0.len() && before.first_change_in(&objects).is_none()
        });
        objects
    }

    async fn read(api: &ApiClient) -> Result<Self> {
        let resources = resources(api).await?;
        let lists = try_join_all(resources.iter().map(|resource| resource.list(api))).await?;
        Ok(Self(lists.into_iter().flatten().collect()))
    }

    /// One of these that is gone or was written to.
    fn first_change_in(&self, now: &Self) -> Option<&str> {
        let is_same = |path: &str, before: &Value| {
            // Heartbeats write to these two kinds.
            let field = if path.contains("/leases/") || path.contains("/nodes/") { "uid" } else { "resourceVersion" };
            now.0.get(path).is_some_and(|metadata| metadata[field] == before[field])
        };
        self.0.iter().find(|(path, before)| !is_same(path, before)).map(|(path, _)| path.as_str())
    }

    /// The paths of the others, each before what it owns, which would else be made again.
    fn additions_in(&self, now: &Self) -> Vec<String> {
        // The built-in kinds under /api/, pods among them, come last.
        let mut added = Vec::from_iter(now.0.keys().rev().filter(|path| !self.0.contains_key(*path)).cloned());
        added.sort_by_key(|path| now.0[path]["ownerReferences"].is_array());
        added
    }

    /// Deletes every other object. It succeeds only when it has seen these alone, and unchanged.
    pub async fn restore(&self, api: &ApiClient) -> Result<()> {
        let began = Instant::now();
        let mut last_deletion = began;
        loop {
            let now = Self::read(api).await?;
            if let Some(path) = self.first_change_in(&now) {
                bail!("{path} has changed");
            }
            let added = self.additions_in(&now);
            if added.is_empty() {
                break;
            }
            ensure!(began.elapsed() < RESET_WITHIN, "{added:?} stay");
            for path in &added {
                unless_gone(api.request(Method::DELETE, &format!("{path}?gracePeriodSeconds=1"), None).await)?;
            }
            last_deletion = Instant::now();
            for path in &added {
                while began.elapsed() < RESET_WITHIN && is_terminating(api, path).await? {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
        for (path, _) in self.0.iter().filter(|(path, metadata)| is_namespace(path, metadata)) {
            api.request(Method::DELETE, &format!("{path}/events"), None).await?;
        }
        tokio::time::sleep(ADMISSION_FORGETS_AFTER.saturating_sub(last_deletion.elapsed())).await;
        Ok(())
    }
}

fn is_namespace(path: &str, metadata: &Value) -> bool {
    path.starts_with("/api/v1/namespaces/") && metadata["namespace"].is_null()
}

async fn is_terminating(api: &ApiClient, path: &str) -> Result<bool> {
    Ok(unless_gone(api.request(Method::GET, path, None).await)?["metadata"]["deletionTimestamp"].is_string())
}

/// Null for an object or a kind that is not there.
fn unless_gone(answer: Result<Value, api::ApiError>) -> Result<Value> {
    match answer {
        Err(error) if error.code == Some(404) => Ok(Value::Null),
        answer => Ok(answer?),
    }
}

struct Resource {
    /// Such as `/apis/apps/v1`.
    group_version: String,
    plural: String,
}

impl Resource {
    /// The path and the metadata of each object.
    async fn list(&self, api: &ApiClient) -> Result<Vec<(String, Value)>> {
        let Self { group_version, plural } = self;
        let list = unless_gone(api.send(Method::GET, &format!("{group_version}/{plural}"), METADATA, None).await)?;
        let with_path = |metadata: &Value| {
            let namespace = metadata["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
            let path = format!("{group_version}{}/{plural}/{}", namespace.unwrap_or_default(), text(&metadata["name"]));
            (path, metadata.clone())
        };
        Ok(items(&list["items"]).iter().map(|object| with_path(&object["metadata"])).collect())
    }
}

/// Each kind that can be deleted, in its preferred version.
async fn resources(api: &ApiClient) -> Result<Vec<Resource>> {
    let mut resources = Vec::new();
    for root in ["/api", "/apis"] {
        for group in items(&api.send(Method::GET, root, DISCOVERY, None).await?["items"]) {
            let name = group["metadata"]["name"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
            let version = &group["versions"][0];
            for resource in items(&version["resources"]) {
                let is_event = resource["resource"] == "events" && ["", "/events.k8s.io"].contains(&&*name);
                if !is_event && items(&resource["verbs"]).contains(&json!("delete")) {
                    let group_version = format!("{root}{name}/{}", text(&version["version"]));
                    resources.push(Resource { group_version, plural: text(&resource["resource"]).into() });
                }
            }
        }
    }
    Ok(resources)
}

/// What the node is like, apart from the pods on it.
pub struct Node {
    object: Value,
    images: BTreeSet<String>,
    firewall: String,
    files: Vec<Vec<u8>>,
}

impl Node {
    pub fn read(cluster: &Cluster) -> Result<Self> {
        // The log of the first process has a line for each service that has ended.
        let files = ["cluster.json", "init.json", "log/init.log"].map(|name| fs::read(cluster.folder().join(name)));
        Ok(Self {
            object: cluster.request(Method::GET, "/api/v1/nodes", None)?["items"][0].take(),
            images: output(&mut cluster.inside(&format!("{IMAGES} ls -q")))?.lines().map(String::from).collect(),
            firewall: output(&mut cluster.inside(&format!("nft list {FIREWALL}")))?,
            files: files.into_iter().collect::<Result<_, _>>()?,
        })
    }

    /// Puts back its labels, annotations, images and network, and lifts a cordon. Any other change is an error.
    pub fn restore(&self, cluster: &Cluster) -> Result<()> {
        ensure!(cluster.folder().init().is_some(), "it has stopped");
        // A test may have deleted the table.
        output(&mut cluster.inside(&format!("nft add {FIREWALL}")))?;
        let now = Self::read(cluster)?;
        ensure!(now.files == self.files, "its settings have changed, or a service has ended");
        ensure!(now.object["status"]["capacity"] == self.object["status"]["capacity"], "its capacity has changed");
        ensure!(now.images.is_superset(&self.images), "it has lost an image");
        let added = Vec::from_iter(now.images.difference(&self.images));
        if !added.is_empty() {
            output(cluster.inside(&format!("{IMAGES} rm")).args(added))?;
        }
        if now.firewall != self.firewall {
            let rules = format!("delete {FIREWALL}\n{}", self.firewall);
            output(cluster.inside("nft --file").arg(cluster.write("firewall", rules)))?;
            ensure!(Self::read(cluster)?.firewall == self.firewall, "its firewall has changed");
        }
        output(&mut cluster.inside(&format!("ip address flush dev lo to {}", internet::PUBLIC)))?;
        let replace = |path: &str| json!({"op": "replace", "path": path, "value": self.object.pointer(path)});
        let patch = json!(["/metadata/labels", "/metadata/annotations", "/spec"].map(replace));
        let path = format!("/api/v1/nodes/{}", fixtures::name(&self.object));
        block_on(cluster.api().send(Method::PATCH, &path, "application/json-patch+json", Some(&patch)))?;
        Ok(())
    }
}

fn output(command: &mut Command) -> Result<String> {
    let ran = run(command);
    ensure!(ran.code == Some(0), "{}", ran.stderr);
    Ok(ran.stdout)
}
