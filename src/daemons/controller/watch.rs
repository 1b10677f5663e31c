//! Feeds the caches from the API server.

use std::time::Duration;

use futures::StreamExt;
use kube::{Api, runtime::watcher};

use super::{
    cache::Cache,
    caches::Caches,
    routes::{Routed, route},
    shared::Shared,
    unread::Unread,
};

/// The API server refuses the first watch of a new CRD, just when the first claim is due. kube's own pauses start near a
/// second and grow to a minute.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn all(shared: &Shared) {
    let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &shared.caches;
    let extensions = async {
        if shared.settings.extensions {
            tokio::join!(feed(shared, claims), feed(shared, pools), feed(shared, templates), feed(shared, policies));
        }
    };
    tokio::join!(feed(shared, sandboxes), feed(shared, pods), feed(shared, services), extensions);
}

pub(super) async fn filled(shared: &Shared) {
    let Caches { sandboxes, claims, pools, templates, pods, services, policies } = &shared.caches;
    loop {
        let has_core = sandboxes.is_filled() && pods.is_filled() && services.is_filled();
        let has_extensions = claims.is_filled() && pools.is_filled() && templates.is_filled() && policies.is_filled();
        if has_core && (has_extensions || !shared.settings.extensions) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn feed<T: Routed>(shared: &Shared, cache: &Cache<T>) {
    let api = Api::<Unread>::all_with(shared.client.clone(), &T::KIND.api_resource());
    let config = watcher::Config::default().labels(T::LABEL.unwrap_or_default()).page_size(50);
    let mut events = watcher(api, config).boxed_local();
    let mut pause = FIRST_RETRY;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                // The others also come before a list or a watch that fails.
                if matches!(event, watcher::Event::Apply(_) | watcher::Event::Delete(_)) {
                    pause = FIRST_RETRY;
                }
                route(shared, cache.absorb(event));
            }
            Err(error) => {
                tracing::warn!("watching {}: {error}", T::KIND.plural);
                tokio::time::sleep(pause).await;
                pause = LAST_RETRY.min(pause * 2);
            }
        }
    }
}
