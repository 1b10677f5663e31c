//! The sandboxes that this server made, from their creation to their end. A program gets no other.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use axum::{extract::Request, response::Response};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    call::{answer, parameter},
    code::Contexts,
    options::{MIB, Options},
    processes::Processes,
    refusal::{invalid, not_found},
    sandbox::{Sandbox, Secret, Setting},
    watch::Watchers,
};
use crate::{
    api,
    api::abilities::DISK,
    k8s::{Connection, amount},
    pool::{description, description::ListedPool},
    sandbox::{
        claim::{Claim, ClaimOptions, MadeBy},
        handle::Handle,
    },
    serve::claimed::Claimed,
    sys::progress::say,
};

const DEFAULT_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];
pub(super) const DEFAULT_TIMEOUT: u32 = 300;
/// The SDKs use a feature only from the version of E2B's daemon that brought it.
const ENVD_VERSION: &str = "0.6.4";
const USUAL_PAGE: usize = 100;
pub(super) const TEMPLATES_WAY: &str =
    "a template is a pool: describe it in a pool file, and run `k3d-gpu sandbox up -f FILE`";

pub(super) struct Sandboxes {
    cluster: Connection,
    /// That of `--pool`.
    pool: Option<String>,
    /// By their numbers, which count up.
    live: RefCell<BTreeMap<u64, Rc<Served>>>,
    made: Cell<u64>,
    closing: CancellationToken,
    lives: TaskTracker,
}

pub(super) struct Served {
    pub(super) sandbox: Rc<Sandbox>,
    pub(super) processes: Rc<Processes>,
    pub(super) watchers: Watchers,
    pub(super) contexts: Contexts,
    pub(super) options: Options,
    pool: String,
    limits: Value,
    started: Timestamp,
    expiry: Cell<Timestamp>,
    expiry_changed: Notify,
    deleted: CancellationToken,
}

fn in_seconds(seconds: u32) -> Timestamp {
    Timestamp::now() + Duration::from_secs(seconds.into())
}

impl Sandboxes {
    pub(super) fn new(cluster: Connection, pool: Option<String>) -> Self {
        Self {
            cluster,
            pool,
            live: RefCell::default(),
            made: Cell::default(),
            closing: CancellationToken::new(),
            lives: TaskTracker::new(),
        }
    }

    pub(super) fn all(&self) -> Vec<Rc<Served>> {
        self.live.borrow().values().filter(|it| !it.sandbox.ended.is_cancelled()).cloned().collect()
    }

    pub(super) fn get(&self, id: &str) -> Option<Rc<Served>> {
        self.all().into_iter().find(|it| it.sandbox.claimed.name == id)
    }

    /// Deletes them all, with those that are being made.
    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.lives.close();
        self.lives.wait().await;
    }

    pub(super) async fn create(self: &Rc<Self>, options: Options) -> Result<Rc<Served>> {
        let pool = self.pool_for(&options.template).await?;
        options.check(&pool)?;
        let ended = self.closing.child_token();
        // A client that goes before it has its answer leaves no sandbox.
        let guard = ended.clone().drop_guard();
        let (made, answer) = oneshot::channel();
        self.lives.spawn_local(self.clone().live(pool.name, options, ended, made));
        let served = answer.await??;
        guard.disarm();
        Ok(served)
    }

    /// Another installer's pool, and another user's that has a network, a key or volumes, is served only as `--pool`.
    async fn pool_for(&self, template: &str) -> Result<ListedPool> {
        let cluster = self.cluster.afresh();
        let name = if DEFAULT_TEMPLATES.contains(&template) {
            let options = ClaimOptions { pool: self.pool.clone(), ..ClaimOptions::default() };
            Claim::new(&cluster, options).choose_pool().await?.name
        } else {
            template.into()
        };
        let Some(pool) = description::list(&cluster).await?.into_iter().find(|pool| pool.name == name) else {
            bail!(invalid(format!("{} has no pool {name:.80}; {TEMPLATES_WAY}", cluster.name)));
        };
        if !pool.is_offered && self.pool.as_ref() != Some(&name) {
            bail!(invalid(format!(
                "pool {name} is someone else's; to use it all the same, run `k3d-gpu e2b --pool {name}`"
            )));
        }
        Ok(pool)
    }

    /// A sandbox's whole life, which no client can cut short between its claim and its deletion.
    async fn live(
        self: Rc<Self>,
        pool: String,
        options: Options,
        ended: CancellationToken,
        made: oneshot::Sender<Result<Rc<Served>>>,
    ) {
        let served = match self.make(pool, options, ended).await {
            Ok(served) => Rc::new(served),
            Err(error) => return drop(made.send(Err(error.context("no sandbox was made")))),
        };
        let number = self.made.replace(self.made.get() + 1);
        self.live.borrow_mut().insert(number, served.clone());
        // If its client has gone, it has ended already.
        let _ = made.send(Ok(served.clone()));
        let Sandbox { ended, claimed, .. } = &*served.sandbox;
        ended.run_until_cancelled(served.expired()).await;
        ended.cancel();
        self.live.borrow_mut().remove(&number);
        delete(claimed).await;
        served.deleted.cancel();
    }

    async fn make(&self, pool: String, options: Options, ended: CancellationToken) -> Result<Served> {
        let token = Secret::new("")?;
        let wanted = ClaimOptions { pool: Some(pool.clone()), maker: MadeBy::E2b, ..ClaimOptions::default() };
        let (claimed, handle) =
            Claimed::create(&self.cluster, wanted, self.cluster.timeout(), api::RUN_TTL, &ended).await?;
        let limits = limits_of(&handle);
        let variables = options.env_vars.clone().unwrap_or_default();
        let preparing =
            claimed.shells.lend(async { Ok(handle) }, async |shell| Setting::prepare(shell, &variables).await);
        let setting = match ended.run_until_cancelled(preparing).await.context("cancelled").flatten().flatten() {
            Ok(setting) => setting,
            Err(error) => {
                delete(&claimed).await;
                return Err(error);
            }
        };
        let sandbox = Rc::new(Sandbox { claimed, token, ended, setting });
        Ok(Served {
            processes: Processes::new(sandbox.clone()).into(),
            watchers: Watchers::new(sandbox.clone()),
            contexts: Contexts::new(sandbox.clone())?,
            sandbox,
            pool,
            limits,
            started: Timestamp::now(),
            expiry: in_seconds(options.timeout.unwrap_or(DEFAULT_TIMEOUT)).into(),
            expiry_changed: Notify::new(),
            deleted: CancellationToken::new(),
            options,
        })
    }

    /// One page, the newest first unless the request says otherwise.
    pub(super) fn list(&self, request: &Request) -> Result<Response> {
        fn parsed<T: std::str::FromStr>(request: &Request, name: &str) -> Result<Option<T>> {
            let parse = |text: String| text.parse().map_err(|_| invalid(format!("{name} is malformed")));
            Ok(parameter(request, name).map(parse).transpose()?)
        }
        let mut page = Vec::from_iter(self.live.borrow().clone());
        let is_ascending = parameter(request, "order").as_deref() == Some("asc");
        if !is_ascending {
            page.reverse();
        }
        if let Some(first) = parsed::<u64>(request, "nextToken")? {
            page.retain(|(number, _)| if is_ascending { *number >= first } else { *number <= first });
        }
        let has_running = parameter(request, "state").is_none_or(|states| states.contains("running"));
        let template = parameter(request, "template");
        let after = parsed::<Timestamp>(request, "startedAfter")?;
        let metadata = parameter(request, "metadata").unwrap_or_default();
        page.retain(|(_, it)| {
            let is_of_template = template.as_ref().is_none_or(|name| [&it.pool, &it.options.template].contains(&name));
            has_running && is_of_template && after.is_none_or(|time| it.started >= time) && it.has_metadata(&metadata)
        });
        let size = parsed(request, "limit")?.unwrap_or(USUAL_PAGE).max(1);
        let mut response = answer(page.iter().take(size).map(|(_, it)| it.describe()).collect());
        if let Some((next, _)) = page.get(size) {
            response.headers_mut().insert("x-next-token", (*next).into());
        }
        Ok(response)
    }

    /// For a route of E2B's API. A sandbox that was deleted behind our back is found missing here.
    pub(super) async fn require(&self, id: &str) -> Result<Rc<Served>> {
        let missing = || {
            not_found(format!("this server has no sandbox {id:.80}; it serves those that it made, until their timeout"))
        };
        let served = self.get(id).ok_or_else(missing)?;
        if served.sandbox.is_gone().await {
            bail!(missing());
        }
        Ok(served)
    }
}

async fn delete(claimed: &Claimed) {
    if let Err(error) = claimed.delete().await {
        say(format!("warning: sandbox {} is left to expire: {error:#}", claimed.name));
    }
}

fn limits_of(sandbox: &Handle) -> Value {
    let whole = |resource, unit: f64| (amount(sandbox.limit(resource)) / unit).ceil() as u64;
    json!({"cpuCount": whole("cpu", 1.0), "memoryMB": whole("memory", MIB), "diskSizeMB": whole(DISK, MIB)})
}

impl Served {
    async fn expired(&self) {
        if self.options.auto_pause == Some(true) {
            return std::future::pending().await;
        }
        while let Ok(left) = Duration::try_from(self.expiry.get().duration_since(Timestamp::now())) {
            // Either way, the time that is left is read again.
            let _ = tokio::time::timeout(left, self.expiry_changed.notified()).await;
        }
    }

    pub(super) fn set_timeout(&self, seconds: u32) {
        self.expiry.set(in_seconds(seconds));
        self.expiry_changed.notify_one();
    }

    pub(super) fn extend_timeout(&self, seconds: u32) {
        if in_seconds(seconds) > self.expiry.get() {
            self.set_timeout(seconds);
        }
    }

    pub(super) async fn kill(&self) {
        self.sandbox.ended.cancel();
        self.deleted.cancelled().await;
    }

    /// `filter` is a query string, whose keys and values the SDKs have encoded once more.
    fn has_metadata(&self, filter: &str) -> bool {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        url::form_urlencoded::parse(filter.as_bytes()).all(|(key, value)| {
            self.options.metadata.as_ref().and_then(|metadata| metadata.get(&decoded(&key))) == Some(&decoded(&value))
        })
    }

    /// It serves as the answer of every route that describes a sandbox.
    pub(super) fn describe(&self) -> Value {
        let mut fields = json!({
            "sandboxID": self.sandbox.claimed.name,
            "templateID": self.pool,
            "alias": self.options.template,
            "clientID": "k3d-gpu",
            "envdVersion": ENVD_VERSION,
            "envdAccessToken": self.sandbox.token.0,
            "trafficAccessToken": self.traffic_token().0,
            "state": "running",
            "startedAt": format!("{:.6}", self.started),
            "endAt": format!("{:.6}", self.expiry.get()),
            "metadata": self.options.metadata.clone().unwrap_or_default(),
            "pausedRetentionSeconds": null,
            "expiresAt": null,
        });
        json_patch::merge(&mut fields, &self.limits);
        fields
    }

    pub(super) fn traffic_token(&self) -> Secret {
        self.sandbox.token.sign("traffic:", "")
    }
}
