//! Watches: a wait with a deadline, whose timeout names what blocked, and the newest version of one object.

use std::{fmt, pin::pin, rc::Rc, time::Duration};

use anyhow::{Result, bail};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use kube::{
    Api,
    api::DynamicObject,
    core::{WatchEvent, params::WatchParams},
    runtime::{watcher, watcher::Event},
};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::{ApiError, Connection},
    kinds,
    object::{Meta, Object, text},
    read::{Source, requests_about},
    typed::View,
};
use crate::{
    finding::{Finding, Reason},
    id::Id,
    sys::progress::Activity,
};

/// How long `Stuck` must last: a pod is unschedulable for a moment while the one that it replaces ends.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Readiness {
    Met,
    Waiting(Id, String),
    /// Will not come right unaided, so the wait ends early.
    Stuck(Finding),
    /// What was awaited is gone.
    Vanished(Id),
}

impl Readiness {
    /// For a row of `status`: `ready` if met, else the reason.
    pub(crate) fn health(self, ready: impl Into<String>) -> Result<String, String> {
        match self {
            Self::Met => Ok(ready.into()),
            Self::Waiting(id, why) | Self::Stuck(Finding { object: Some(id), evidence: why, .. })
                if id.kind == kinds::POD =>
            {
                Err(format!("pod {}: {why}", id.name))
            }
            Self::Waiting(_, why) | Self::Stuck(Finding { evidence: why, .. }) => Err(why),
            Self::Vanished(_) => Err("missing".into()),
        }
    }

    /// Empty if it is met.
    pub(crate) fn reason(self) -> String {
        self.health("").err().unwrap_or_default()
    }

    /// The worst among `states`, unless all are met.
    pub(crate) fn worst(states: impl IntoIterator<Item = Self>) -> Option<Self> {
        states.into_iter().filter(|state| *state != Self::Met).max_by_key(|state| matches!(state, Self::Stuck(_)))
    }
}

#[derive(Clone)]
pub(crate) struct Wait {
    label: String,
    discreet: bool,
    sources: Vec<Source>,
    check: Rc<dyn Fn(&View) -> Readiness>,
}

impl fmt::Debug for Wait {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}

pub(crate) enum Ending {
    Met(View),
    Vanished(Finding),
}

impl Wait {
    pub(crate) fn new(
        label: impl Into<String>,
        sources: Vec<Source>,
        check: impl Fn(&View) -> Readiness + 'static,
    ) -> Self {
        Self { label: format!("waiting for {}", label.into()), discreet: false, sources, check: Rc::new(check) }
    }

    /// See `Activity::discreet`.
    pub(crate) fn discreet(self) -> Self {
        Self { discreet: true, ..self }
    }

    /// Until none of these objects, each given with its UID, is left. With `fail_fast` it ends early on one that
    /// something holds.
    pub(crate) fn gone(objects: Vec<(Id, String)>, fail_fast: bool) -> Option<Self> {
        let label = match objects.as_slice() {
            [] => return None,
            [(id, _)] => format!("{id} to be deleted"),
            [(id, _), rest @ ..] => format!("{id} and {} more to be deleted", rest.len()),
        };
        let mut sources = Vec::new();
        for (id, _) in &objects {
            let source =
                id.namespace.as_ref().map_or_else(|| Source::one(id), |namespace| Source::within(&id.kind, namespace));
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        Some(Self::new(label, sources, move |view| {
            let left = objects.iter().filter_map(|(id, uid)| view.get(id).filter(|live| live.meta.uid() == uid));
            match left.map(|live| (live, blocker_of(live))).max_by_key(|(_, held)| held.is_some()) {
                None => Readiness::Met,
                Some((live, Some(held))) if fail_fast => {
                    Readiness::Stuck(Finding::about(&live.id, Reason::Terminating, held))
                }
                Some((live, held)) => Readiness::Waiting(live.id.clone(), held.unwrap_or("still terminating".into())),
            }
        }))
    }

    /// Fails if what it waits for is deleted.
    pub(crate) async fn met(&self, cluster: &Connection) -> Result<View> {
        match until(cluster, self).await? {
            Ending::Met(view) => Ok(view),
            Ending::Vanished(finding) => Err(finding.into()),
        }
    }
}

/// What holds a terminating object.
fn blocker_of(object: &Object) -> Option<String> {
    let of_namespace = object.items("/spec/finalizers").iter().map(text).filter(|name| *name != "kubernetes");
    let finalizers = Vec::from_iter(object.meta.finalizers.iter().flatten().map(String::as_str).chain(of_namespace));
    let finalizers = (!finalizers.is_empty()).then(|| format!("finalizer {}", finalizers.join(", ")));
    let failures =
        ["NamespaceFinalizersRemaining", "NamespaceDeletionDiscoveryFailure", "NamespaceDeletionContentFailure"];
    let failure = failures.into_iter().find(|name| object.is(name)).and_then(|name| object.condition(name));
    let blocker = finalizers.or(failure.map(|condition| text(&condition["message"]).into()))?;
    Some(format!(
        "Terminating, held by {blocker}; k3d-gpu removes no finalizer, so have its owner release it and run again"
    ))
}

pub(crate) async fn until(cluster: &Connection, wait: &Wait) -> Result<Ending> {
    let step = if wait.discreet { Activity::start(&wait.label).discreet() } else { Activity::start(&wait.label) };
    let mut events = stream::select_all(wait.sources.iter().enumerate().map(|(index, source)| {
        let resource = source.kind.api_resource();
        let api: Api<DynamicObject> = match &source.namespace {
            Some(namespace) => Api::namespaced_with(cluster.client.clone(), namespace, &resource),
            None => Api::all_with(cluster.client.clone(), &resource),
        };
        watcher(api, watcher::Config::default().labels(&source.labels).fields(&source.fields))
            .map(move |event| (index, event))
            .boxed()
    }));
    let mut view = View::default();
    let mut listed = vec![false; wait.sources.len()];
    let mut blocker = Finding::new(Reason::Timeout, "the API server does not answer");
    let mut give_up = None;
    loop {
        let mut next = tokio::select! {
            next = events.next() => next,
            () = sleep(Duration::from_secs(1)), if !listed.contains(&false) => {
                step.detail(&blocker.to_string());
                continue;
            }
            () = sleep_until(give_up.unwrap_or(cluster.deadline)), if give_up.is_some() => bail!(blocker),
            () = sleep_until(cluster.deadline) => {
                let evidence = format!("timed out after {:?} {}: {}", cluster.timeout(), wait.label, blocker.evidence);
                bail!(Finding { evidence, reason: Reason::Timeout, ..blocker });
            }
        };
        // Checked once for a whole burst of events.
        while let Some((index, event)) = next {
            let source = &wait.sources[index];
            match event {
                Ok(event) => listed[index] = apply_event(&mut view, source, event),
                Err(error) => {
                    let error = api_error(&error);
                    if matches!(error.code, 401 | 403) {
                        bail!(error.finding(Reason::ReadFailed, format!("watch {}", source.kind.resource())));
                    }
                    // Its CRD was deleted, and so was every object of the kind.
                    listed[index] |= error.code == 404;
                    blocker.evidence = error.message;
                    sleep(Duration::from_millis(100)).await;
                    break;
                }
            }
            next = events.next().now_or_never().flatten();
        }
        if listed.contains(&false) {
            continue;
        }
        match (wait.check)(&view) {
            Readiness::Met => {
                step.done();
                return Ok(Ending::Met(view));
            }
            Readiness::Vanished(id) => {
                return Ok(Ending::Vanished(Finding::about(&id, Reason::Error, "it was deleted meanwhile")));
            }
            Readiness::Waiting(id, why) => {
                blocker = Finding::about(&id, Reason::Timeout, why);
                give_up = None;
            }
            Readiness::Stuck(finding) => {
                blocker = finding;
                give_up.get_or_insert(Instant::now() + GRACE_PERIOD);
            }
        }
        step.detail(&blocker.to_string());
    }
}

/// Returns whether the source's list is complete.
fn apply_event(view: &mut View, source: &Source, event: Event<DynamicObject>) -> bool {
    let object = |raw: DynamicObject| {
        let id = Id {
            kind: source.kind.clone(),
            namespace: raw.metadata.namespace.clone(),
            name: raw.metadata.name.clone().unwrap_or_default(),
        };
        Object { id, meta: kube::api::ObjectMeta { managed_fields: None, ..raw.metadata }, body: raw.data }
    };
    let complete = !matches!(event, Event::Init | Event::InitApply(_));
    match event {
        Event::Init => {
            let in_scope =
                |id: &Id| id.kind == source.kind && (source.namespace.is_none() || id.namespace == source.namespace);
            view.remove_where(|id| in_scope(id) && (source.fields.is_empty() || Source::one(id) == *source));
        }
        Event::Apply(raw) | Event::InitApply(raw) => view.insert(object(raw)),
        Event::Delete(raw) => view.remove(&object(raw).id),
        Event::InitDone => {}
    }
    complete
}

fn api_error(error: &watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => ApiError::of(status),
        other => ApiError::unanswered(other.to_string()),
    }
}

/// The newest version of one object, kept at hand by a single watch. Nothing is retried, so it may fall behind: a write
/// that rests on it must hold only for that version.
pub(crate) struct Watched {
    newest: watch::Receiver<Object>,
    _watching: AbortOnDropHandle<Result<()>>,
}

impl Watched {
    /// `object` is as the server gave it.
    pub(crate) fn new(cluster: &Connection, object: Object) -> Self {
        let (changes, newest) = watch::channel(object);
        let watching = tokio::spawn(forward_changes(cluster.client.clone(), changes));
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
async fn forward_changes(client: kube::Client, changes: watch::Sender<Object>) -> Result<()> {
    let Object { id, meta, .. } = changes.borrow().clone();
    let params = WatchParams::default().fields(&Source::one(&id).fields).disable_bookmarks();
    let request = requests_about(&id).watch(&params, &meta.resource_version.unwrap_or_default())?;
    let mut events = pin!(client.request_events::<Value>(request).await?);
    while let Some(WatchEvent::Modified(changed)) = events.try_next().await? {
        changes.send(Object::of_kind(&id.kind, changed)?)?;
    }
    Ok(())
}
