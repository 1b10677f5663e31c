//! The newest version of one object, kept at hand by a single watch. Nothing is retried, so it may fall behind: a write
//! that rests on it must hold only for that version.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use kube::core::{WatchEvent, params::WatchParams};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{connection::Connection, object::Object, request::requests_about, source::Source};

pub(crate) struct Followed {
    newest: watch::Receiver<Object>,
    _watching: AbortOnDropHandle<Result<()>>,
}

impl Followed {
    /// `object` is as the server gave it.
    pub(crate) fn new(cluster: &Connection, object: Object) -> Self {
        let (changes, newest) = watch::channel(object);
        let watching = tokio::spawn(pass_on(cluster.client.clone(), changes));
        Self { newest, _watching: AbortOnDropHandle::new(watching) }
    }

    pub(crate) fn newest(&self) -> Object {
        self.newest.borrow().clone()
    }

    /// `None` if the time is up first, or the watch ends.
    pub(crate) async fn once(&self, is_met: impl FnMut(&Object) -> bool, within: Duration) -> Option<Object> {
        let mut newest = self.newest.clone();
        let met = tokio::time::timeout(within, newest.wait_for(is_met)).await;
        Some(met.ok()?.ok()?.clone())
    }
}

/// Ends at a deletion, so that another object of the same name is never taken for this one.
async fn pass_on(client: kube::Client, changes: watch::Sender<Object>) -> Result<()> {
    let Object { id, meta, .. } = changes.borrow().clone();
    let params = WatchParams::default().fields(&Source::one(&id).fields).disable_bookmarks();
    let request = requests_about(&id).watch(&params, &meta.resource_version.unwrap_or_default())?;
    let mut events = pin!(client.request_events::<Value>(request).await?);
    while let Some(WatchEvent::Modified(changed)) = events.try_next().await? {
        changes.send(Object::of_kind(&id.kind, changed)?)?;
    }
    Ok(())
}
