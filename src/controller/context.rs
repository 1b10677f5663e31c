//! What the reconcilers share, and all their I/O.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::Client;
use tokio::sync::Notify;

use super::{
    Settings,
    action::{Action, Decision, EVENT, Verb},
    cache::{Cache, Cached, Key},
    children::{Pod, Policy, Service},
    handover::Handover,
    metrics::Metrics,
    queue::{Again, Queue},
};
use crate::{
    api::{self, Sandbox, SandboxClaim, SandboxTemplate, SandboxWarmPool},
    object::text,
};

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
/// For so long after a CRD is established, the API server holds each POST for two seconds. It does not hold an apply.
const CRD_IS_NEW_FOR: Duration = Duration::from_secs(5);
const CHORES_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Queues {
    pub sandboxes: Queue,
    pub claims: Queue,
    pub pools: Queue,
    pub templates: Queue,
}

#[derive(Default)]
pub struct Caches {
    pub sandboxes: Cache<Sandbox>,
    pub claims: Cache<SandboxClaim>,
    pub pools: Cache<SandboxWarmPool>,
    pub templates: Cache<SandboxTemplate>,
    pub pods: Cache<Pod>,
    pub services: Cache<Service>,
    pub policies: Cache<Policy>,
}

pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub caches: Caches,
    pub queues: Queues,
    pub handover: Handover,
    pub metrics: Metrics,
    pub stalled_pools: RefCell<Vec<Key>>,
    pub recent_pod_templates: RefCell<VecDeque<Arc<api::PodTemplate>>>,
    chores: RefCell<VecDeque<Action>>,
    new_chore: Notify,
    started: Instant,
}

/// The HTTP status of a refused request.
pub fn code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

impl Context {
    pub fn new(client: Client, settings: Settings) -> Self {
        let (caches, queues, handover, stalled_pools, recent_pod_templates, chores, new_chore) = Default::default();
        let (metrics, started) = (Metrics::new(), Instant::now());
        Self {
            client,
            settings,
            caches,
            queues,
            handover,
            metrics,
            stalled_pools,
            recent_pod_templates,
            chores,
            new_chore,
            started,
        }
    }

    pub async fn watch(&self) {
        let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &self.caches;
        let extensions = async {
            if self.settings.extensions {
                tokio::join!(claims.watch(self), pools.watch(self), templates.watch(self), policies.watch(self));
            }
        };
        tokio::join!(sandboxes.watch(self), pods.watch(self), services.watch(self), extensions);
    }

    pub async fn synced(&self) {
        let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &self.caches;
        let mut needed = vec![&sandboxes.synced, &pods.synced, &services.synced];
        if self.settings.extensions {
            needed.extend([&claims.synced, &pools.synced, &templates.synced, &policies.synced]);
        }
        while !needed.iter().all(|synced| synced.get()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<String> {
        Ok(tokio::time::timeout(REQUEST_LIMIT, self.client.request_text(request)).await??)
    }

    /// Reads past the cache.
    pub async fn fetch<T: Cached>(&self, key: &Key) -> Result<Option<Rc<T>>> {
        match self.send(Request::get(key.id(&T::KIND).path()).body(Vec::new())?).await {
            Err(error) if code(&error) == Some(404) => Ok(None),
            answer => Ok(Some(Rc::new(serde_json::from_str(&answer?)?))),
        }
    }

    pub async fn carry_out(&self, decision: Decision) -> Result<Again> {
        for action in decision.actions {
            if action.id.kind == EVENT {
                self.later(action);
            } else {
                self.perform(&action).await?;
            }
        }
        Ok(decision.again)
    }

    pub async fn perform(&self, action: &Action) -> Result<()> {
        let Action { verb, id, body } = action;
        let mut body = Cow::Borrowed(body);
        let (method, path, format) = match verb {
            Verb::Create if id.kind == api::SANDBOX && self.started.elapsed() < CRD_IS_NEW_FOR => {
                // No live object has this version, so the apply can only create.
                body.to_mut()["metadata"]["resourceVersion"] = "1".into();
                (
                    Method::PATCH,
                    format!("{}?fieldManager={}", id.path(), api::CONTROLLER),
                    "application/apply-patch+yaml",
                )
            }
            Verb::Create => (Method::POST, id.kind.path(id.namespace.as_deref()), "application/json"),
            Verb::Patch => (Method::PATCH, id.path(), "application/merge-patch+json"),
            Verb::Status => (Method::PATCH, id.path() + "/status", "application/merge-patch+json"),
            Verb::Delete => (Method::DELETE, id.path(), "application/json"),
        };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, format);
        let answer = match self.send(request.body(serde_json::to_vec(&body)?)?).await {
            Err(error) if *verb == Verb::Delete && code(&error) == Some(404) => String::new(),
            answer => answer.with_context(|| format!("{verb:?} {id}"))?,
        };
        let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &self.caches;
        self.absorb(sandboxes, action, &answer)?;
        self.absorb(claims, action, &answer)?;
        self.absorb(pools, action, &answer)?;
        self.absorb(templates, action, &answer)?;
        self.absorb(pods, action, &answer)?;
        self.absorb(services, action, &answer)?;
        self.absorb(policies, action, &answer)
    }

    fn absorb<T: Cached>(&self, cache: &Cache<T>, Action { verb, id, body }: &Action, answer: &str) -> Result<()> {
        if id.kind == T::KIND && *verb == Verb::Delete {
            let key = Key { namespace: id.namespace.clone().unwrap_or_default(), name: id.name.clone() };
            cache.expect_gone(self, &key, text(&body["preconditions"]["uid"]));
        } else if id.kind == T::KIND {
            cache.learn(self, serde_json::from_str(answer)?);
        }
        Ok(())
    }

    /// For a write that nothing waits on, and that is tried once.
    pub fn later(&self, action: Action) {
        self.chores.borrow_mut().push_back(action);
        self.new_chore.notify_one();
    }

    pub async fn do_chores(&self) {
        loop {
            self.new_chore.notified().await;
            self.handover.give_way().await;
            for batch in self.chores.take().make_contiguous().chunks(CHORES_AT_ONCE) {
                for outcome in futures::future::join_all(batch.iter().map(|action| self.perform(action))).await {
                    if let Some(error) = outcome.err().filter(|error| !matches!(code(error), Some(404 | 409))) {
                        tracing::warn!("{error:#}");
                    }
                }
            }
        }
    }
}
