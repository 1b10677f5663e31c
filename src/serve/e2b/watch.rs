//! Watches of a folder. `watch.py` is the sandbox's side.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use axum::{extract::Request, response::Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, task::spawn_local};

use super::{
    call,
    call::{Sender, answer},
    entries::{IS_FOLDER, entry_at},
    refusal::{Refusal, invalid, not_found, unknown_call},
    sandbox::Sandbox,
};
use crate::{k8s::names::random_suffix, sandbox::job::Job, serve::python::Python};

const LONGEST_ANSWER: u64 = 64 << 20;
const LONGEST_WAIT_SECONDS: u32 = 10;

/// Those that the sync Python SDK polls. The others stream.
pub(super) struct Watchers {
    sandbox: Rc<Sandbox>,
    polled: RefCell<HashMap<String, Rc<Mutex<Watcher>>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Call {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

#[derive(Deserialize)]
struct Report {
    /// Each is a path below the folder, and a type.
    events: Vec<(String, String)>,
    error: Option<String>,
}

struct Watcher {
    sandbox: Rc<Sandbox>,
    python: Python,
    folder: String,
    includes_entries: bool,
}

impl Watchers {
    pub(super) fn new(sandbox: Rc<Sandbox>) -> Self {
        Self { sandbox, polled: RefCell::default() }
    }

    pub(super) async fn route(&self, name: &str, request: Request) -> Result<Response> {
        let user = call::user(&request);
        if name == "WatchDir" {
            let (sender, response) =
                Sender::of_rpc(&self.sandbox.ended, call::time_limit(&request), &json!({"keepalive": {}}));
            let call = call::only_message(request).await?;
            spawn_local(stream(self.sandbox.clone(), user, call, sender));
            return Ok(response);
        }
        let call: Call = call::json(request).await?;
        let missing = || not_found("there is no such watcher");
        Ok(answer(match name {
            "CreateWatcher" => {
                let watcher = Watcher::start(self.sandbox.clone(), user.as_deref(), &call).await?;
                let id = random_suffix(12);
                self.polled.borrow_mut().insert(id.clone(), Rc::new(watcher.into()));
                json!({"watcherId": id})
            }
            "GetWatcherEvents" => {
                let watcher = self.polled.borrow().get(&call.watcher_id).cloned().ok_or_else(missing)?;
                // A client that goes must not leave an answer unread.
                json!({"events": spawn_local(async move { watcher.lock().await.events(0).await }).await??})
            }
            "RemoveWatcher" => {
                self.polled.borrow_mut().remove(&call.watcher_id).map(|_| json!({})).ok_or_else(missing)?
            }
            _ => bail!(unknown_call(name)),
        }))
    }
}

/// Until the client has gone.
async fn stream(sandbox: Rc<Sandbox>, user: Option<String>, call: Call, sender: Sender) {
    let watching = async {
        let mut watcher = Watcher::start(sandbox, user.as_deref(), &call).await?;
        sender.message(&json!({"start": {}})).await;
        while !sender.is_closed() {
            for event in watcher.events(LONGEST_WAIT_SECONDS).await? {
                sender.message(&json!({"filesystem": event})).await;
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = watching.await {
        sender.finish(Err(&Refusal::of(&error))).await;
    }
}

impl Watcher {
    async fn start(sandbox: Rc<Sandbox>, user: Option<&str>, call: &Call) -> Result<Self> {
        let folder = sandbox.account(user)?.path(&call.path)?;
        ensure!(entry_at(&sandbox, &folder).await?["type"] == IS_FOLDER, invalid(format!("{folder} is not a folder")));
        let arguments = ["-I", "-S", "-c", include_str!("watch.py"), &folder, &call.recursive.to_string()];
        let python = Python::start(sandbox.find().await?, &arguments, Job::default(), LONGEST_ANSWER)
            .await
            .context("cannot watch")?;
        Ok(Self { sandbox, python, folder, includes_entries: call.include_entry })
    }

    async fn events(&mut self, seconds: u32) -> Result<Vec<Value>> {
        let ended = "the watch has ended; start another";
        self.python.send(&seconds.to_string()).await.context(ended)?;
        let report: Report = serde_json::from_slice(&self.python.line().await.context(ended)?)?;
        if let Some(error) = report.error {
            bail!("{error}; start another watch, of fewer files");
        }
        let mut entries = HashMap::new();
        let mut events = Vec::new();
        for (name, kind) in report.events {
            if self.includes_entries && !entries.contains_key(&name) {
                // It may be gone by now.
                let path = format!("{}/{name}", self.folder.trim_end_matches('/'));
                entries.insert(name.clone(), entry_at(&self.sandbox, &path).await.ok());
            }
            let entry = entries.get(&name).filter(|_| !["REMOVE", "RENAME"].contains(&kind.as_str()));
            events.push(json!({"name": name, "type": format!("EVENT_TYPE_{kind}"), "entry": entry}));
        }
        Ok(events)
    }
}
