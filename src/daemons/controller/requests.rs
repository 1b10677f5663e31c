//! The controller's reads past the cache, and all its writes.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result};
use futures::future::join_all;
use kube::core::params::{DeleteParams, GetParams, Patch, PatchParams, PostParams};

use super::{
    action::{Action, EVENT, Verb},
    cache::{Cache, Cached, Key},
    conditions::status_code,
    resources::Caches,
    shared::Shared,
    watch::{Watched, enqueue},
};
use crate::{
    api,
    k8s::{only_creating, requests_about, text},
};

const REQUEST_LIMIT: Duration = Duration::from_secs(30);
/// For so long after a CRD is established, the API server holds each POST for two seconds. It does not hold an apply.
const CRD_IS_NEW_FOR: Duration = Duration::from_secs(5);
const DEFERRED_AT_ONCE: usize = 16;

impl Shared {
    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<String> {
        Ok(tokio::time::timeout(REQUEST_LIMIT, self.client.request_text(request)).await??)
    }

    /// Reads past the cache.
    pub(super) async fn fetch<T: Cached>(&self, key: &Key) -> Result<Option<Rc<T>>> {
        match self.send(requests_about(&key.id(&T::KIND)).get(&key.name, &GetParams::default())?).await {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            response => Ok(Some(Rc::new(serde_json::from_str(&response?)?))),
        }
    }

    /// In order, up to the first that fails. Nothing waits on an event.
    pub(super) async fn perform_all(&self, actions: impl IntoIterator<Item = Action>) -> Result<()> {
        for action in actions {
            if action.id.kind == EVENT {
                self.defer(action);
            } else {
                self.perform(&action).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn perform(&self, action: &Action) -> Result<()> {
        let response = match self.send(self.request_for(action)?).await {
            Err(error) if action.verb == Verb::Delete && status_code(&error) == Some(404) => String::new(),
            response => response.with_context(|| format!("{:?} {}", action.verb, action.id))?,
        };
        let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &self.caches;
        self.update_cache(sandboxes, action, &response)?;
        self.update_cache(claims, action, &response)?;
        self.update_cache(pools, action, &response)?;
        self.update_cache(templates, action, &response)?;
        self.update_cache(pods, action, &response)?;
        self.update_cache(services, action, &response)?;
        self.update_cache(policies, action, &response)
    }

    fn request_for(&self, Action { verb, id, body }: &Action) -> Result<http::Request<Vec<u8>>> {
        let requests = requests_about(id);
        let request = match verb {
            Verb::Create if id.kind == api::SANDBOX && self.started.elapsed() < CRD_IS_NEW_FOR => {
                requests.patch(&id.name, &PatchParams::apply(api::CONTROLLER), &only_creating(body.clone()))
            }
            Verb::Create => requests.create(&PostParams::default(), serde_json::to_vec(body)?),
            Verb::Patch => requests.patch(&id.name, &PatchParams::default(), &Patch::Merge(body)),
            Verb::Status => {
                requests.patch_subresource("status", &id.name, &PatchParams::default(), &Patch::Merge(body))
            }
            Verb::Delete => {
                let options = serde_json::to_vec(body)?;
                requests.delete(&id.name, &DeleteParams::default()).map(|request| request.map(|_| options))
            }
        };
        Ok(request?)
    }

    fn update_cache<T: Watched>(
        &self,
        cache: &Cache<T>,
        Action { verb, id, body }: &Action,
        response: &str,
    ) -> Result<()> {
        if id.kind != T::KIND {
            return Ok(());
        }
        let change = if *verb == Verb::Delete {
            let key = Key { namespace: id.namespace.clone().unwrap_or_default(), name: id.name.clone() };
            cache.expect_gone(&key, text(&body["preconditions"]["uid"]))
        } else {
            cache.apply_response(serde_json::from_str(response)?)
        };
        enqueue(self, change);
        Ok(())
    }

    pub(super) async fn run_deferred(&self) {
        loop {
            for batch in self.next_deferred().await.chunks(DEFERRED_AT_ONCE) {
                for outcome in join_all(batch.iter().map(|action| self.perform(action))).await {
                    if let Some(error) = outcome.err().filter(|error| !matches!(status_code(error), Some(404 | 409))) {
                        tracing::warn!("{error:#}");
                    }
                }
            }
        }
    }
}
