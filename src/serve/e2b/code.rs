//! E2B's code interpreter. Each of its contexts is a Python of its own.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::{Result, bail, ensure};
use axum::{extract::Request, response::Response};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, task::spawn_local};
use tokio_util::sync::CancellationToken;

use super::{
    call,
    call::{Sender, answer},
    refusal::{missing_cwd, not_found, unknown_call, unsupported},
    sandbox::{Sandbox, check_variables},
};
use crate::{
    cluster::advice,
    k8s::names::random_suffix,
    sandbox::copy::transfer::cancelling,
    serve::interpreter::{Audience, Cell, Interpreter, Outcome, STATE_LOST, cause_of_death},
};

const LANGUAGE: &str = "python";
const DEFAULT_CONTEXT: &str = "default";
/// The client keeps the time, and hangs up.
const NO_TIME_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Contexts {
    sandbox: Rc<Sandbox>,
    all: RefCell<Vec<Rc<Context>>>,
}

struct Context {
    id: String,
    cwd: String,
    /// With the count of its cells, which take turns.
    interpreter: Mutex<(Interpreter, u64)>,
    /// It was restarted or removed, or its sandbox has ended.
    ended: CancellationToken,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
    cwd: Option<String>,
}

impl Contexts {
    pub(super) fn new(sandbox: Rc<Sandbox>) -> Result<Self> {
        let contexts = Self { sandbox, all: RefCell::default() };
        contexts.add(DEFAULT_CONTEXT.into(), contexts.sandbox.account(None)?.path("")?);
        Ok(contexts)
    }

    /// Returns its description.
    fn add(&self, id: String, cwd: String) -> Value {
        let variables = self.sandbox.setting.variables.clone();
        let interpreter = (Interpreter::new(Audience::Program, Some(cwd.clone()), variables), 0).into();
        let context = Rc::new(Context { id, cwd, interpreter, ended: self.sandbox.ended.child_token() });
        self.all.borrow_mut().push(context.clone());
        context.describe()
    }

    fn get(&self, id: &str) -> Result<Rc<Context>> {
        let found = self.all.borrow().iter().find(|context| context.id == id).cloned();
        Ok(found.ok_or_else(|| not_found(format!("context {id:.80} was not found")))?)
    }

    fn remove(&self, id: &str) -> Result<Rc<Context>> {
        let context = self.get(id)?;
        context.ended.cancel();
        self.all.borrow_mut().retain(|other| other.id != id);
        Ok(context)
    }

    pub(super) async fn route(&self, request: Request) -> Result<Response> {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let call: Call = call::json(request).await?;
        if let Some(language) = call.language.as_ref().filter(|it| !it.eq_ignore_ascii_case(LANGUAGE)) {
            bail!(unsupported(
                &format!("interpret {language:.80}"),
                "it has only Python; run others with commands.run"
            ));
        }
        Ok(answer(match (method.as_str(), &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("POST", ["execute"]) => return self.execute(call),
            ("GET", ["contexts"]) => self.all.borrow().iter().map(|context| context.describe()).collect(),
            ("POST", ["contexts"]) => {
                let cwd = self.sandbox.account(None)?.path(call.cwd.as_deref().unwrap_or_default())?;
                let can_enter = self.sandbox.script(r#"! cd "$1" 2>/dev/null || echo yes"#, &[&cwd]).await?;
                ensure!(!can_enter.is_empty(), missing_cwd(&cwd));
                self.add(random_suffix(12), cwd)
            }
            // The default one is always there.
            ("POST", ["contexts", id, "restart"]) | ("DELETE", ["contexts", id @ DEFAULT_CONTEXT]) => {
                let old = self.remove(id)?;
                self.add(old.id.clone(), old.cwd.clone())
            }
            ("DELETE", ["contexts", id]) => self.remove(id)?.describe(),
            _ => bail!(unknown_call(&format!("{method} {path}"))),
        }))
    }

    /// It sends nothing to keep the connection alive, as Python's SDK times only a silence.
    fn execute(&self, call: Call) -> Result<Response> {
        let context = self.get(call.context_id.as_deref().unwrap_or(DEFAULT_CONTEXT))?;
        call.env_vars.iter().try_for_each(check_variables)?;
        let sandbox = self.sandbox.clone();
        let (sender, response) = Sender::of_lines(&sandbox.ended);
        spawn_local(async move {
            let failure = match context.ended.run_until_cancelled(context.run(&sandbox, call, &sender)).await {
                Some(Ok(())) => None,
                Some(Err(error)) => Some(sandbox.find().await.err().unwrap_or(error)),
                None => Some(anyhow::anyhow!("the context was restarted or removed")),
            };
            if let Some(error) = failure {
                sender.line(error_event("InterpreterError", &advice::describe(&error))).await;
            }
            sender.line(json!({"type": "end_of_execution"})).await;
        });
        Ok(response)
    }
}

impl Context {
    fn describe(&self) -> Value {
        json!({"id": self.id, "language": LANGUAGE, "cwd": self.cwd})
    }

    /// The code is interrupted when the client hangs up.
    async fn run(&self, sandbox: &Sandbox, call: Call, sender: &Sender) -> Result<()> {
        let (interpreter, count) = &mut *self.interpreter.lock().await;
        if sender.is_closed() {
            return Ok(());
        }
        *count += 1;
        sender.line(json!({"type": "number_of_executions", "execution_count": count})).await;
        let cell = Cell { code: &call.code, time_limit: NO_TIME_LIMIT, variables: &call.env_vars.unwrap_or_default() };
        let hung_up = CancellationToken::new();
        let running =
            interpreter.run(sandbox.find(), &cell, &hung_up, async |outcome| send_output(outcome, sender).await);
        let outcome = cancelling(running, sender.closed(), &hung_up).await.0?;
        if outcome.was_lost_before {
            sender.line(output_event("stderr", &format!("k3d-gpu: before this code ran, {STATE_LOST}\n"))).await;
        }
        send_output(&outcome, sender).await;
        for event in &outcome.events {
            sender.line(event).await;
        }
        if let Some(status) = outcome.died {
            bail!("{}; {STATE_LOST}", cause_of_death(status));
        }
        Ok(())
    }
}

async fn send_output(outcome: &Outcome, sender: &Sender) {
    for (name, text) in [("stdout", &outcome.stdout), ("stderr", &outcome.stderr)] {
        if !text.is_empty() {
            sender.line(output_event(name, text)).await;
        }
    }
}

fn output_event(name: &str, text: &str) -> Value {
    json!({"type": name, "text": text, "timestamp": Timestamp::now().as_nanosecond() as i64})
}

fn error_event(name: &str, value: &str) -> Value {
    json!({"type": "error", "name": name, "value": value, "traceback": format!("{name}: {value}")})
}
