//! Carries out the calls of tools.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio_util::{io::InspectWriter, sync::CancellationToken};

use super::{
    answer::{Answer, Control, KEPT},
    cell::answer_to,
    claims::{Claims, LASTS, NewSandbox, SHORTEST_LIFE, Sandbox},
    files::SandboxPath,
    tools::{Request, seconds},
};
use crate::{
    api,
    daemons::node::requests::TimeLimits,
    k8s::Connection,
    pool::{description, description::ListedPool},
    sandbox::{
        capped::Capped,
        job::{Caller, Job},
        result::EndReason,
        runner::{Streams, with_lent_tools},
        shell::Shell,
        snapshot::Snapshot,
    },
    serve::interpreter::{Cell, Outcome},
};

const USUAL_WAIT: f64 = 180.0;
/// Many clients give up after 60 s, and the model should see the output so far.
const USUAL_TIMEOUT: f64 = 50.0;
const LONGEST_CALL: f64 = 600.0;
const LONGEST_LIFE: f64 = 86_400.0;
/// How long a sandbox that is used once would outlast a killed server.
const SHORT_LIFE: Duration = Duration::from_secs(45);
const CHECK_STATUS: &str = "call get_sandbox_status before you try again, or else create_sandbox";

pub(crate) struct Session<'a> {
    connect: &'a dyn Fn() -> Result<Connection>,
    /// Dropped after a failure, since the cluster may have been made anew.
    cluster: RefCell<Option<Connection>>,
    only_pool: Option<&'a str>,
    from: Option<Rc<Snapshot>>,
    pub(super) claims: Claims,
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        connect: &'a dyn Fn() -> Result<Connection>,
        only_pool: Option<&'a str>,
        from: Option<Rc<Snapshot>>,
    ) -> Self {
        Self { connect, cluster: RefCell::default(), only_pool, from, claims: Claims::default() }
    }

    pub(super) fn cluster(&self) -> Result<Connection> {
        let cluster = self.cluster.take().map_or_else(self.connect, Ok).map_err(for_the_user)?;
        Ok(self.cluster.borrow_mut().insert(cluster.afresh()).clone())
    }

    pub(super) async fn call(&self, request: Request, control: &Control) -> Result<Answer> {
        let cancelled = &control.cancelled;
        let time_limit = |given: Option<f64>| seconds("timeout", given, USUAL_TIMEOUT, LONGEST_CALL);
        match request {
            Request::ListPools {} => self.list_pools().await.map(Answer::from),
            Request::CreateSandbox { warmpool, sandbox_ready_timeout, shutdown_after_seconds, labels } => {
                let wait = seconds("sandbox_ready_timeout", sandbox_ready_timeout, USUAL_WAIT, LONGEST_CALL)?;
                let life = seconds("shutdown_after_seconds", shutdown_after_seconds, 300.0, LONGEST_LIFE)?;
                let life = life.max(SHORTEST_LIFE);
                let pool = self.choose_pool(warmpool).await?;
                let wanted = NewSandbox { pool: pool.clone(), labels, wait, life, from: self.from.clone() };
                let sandbox = self.claims.create(&self.cluster()?, wanted, cancelled).await?;
                Ok(Answer::from(json!({
                    "sandbox_claim_name": sandbox.claimed.name,
                    "warmpool": pool,
                    "expires_in_seconds": life.as_secs(),
                    "note": format!("{LASTS}; it expires only if this server is killed"),
                })))
            }
            Request::DeleteSandbox { sandbox_claim_name } => {
                self.claims.delete(&sandbox_claim_name).await.map(|()| Answer::from(json!({})))
            }
            Request::GetSandboxStatus { sandbox_claim_name } => {
                self.claims.get(&sandbox_claim_name)?.status().await.map(Answer::from)
            }
            Request::ExecuteCommand { sandbox_claim_name, command, timeout } => {
                let sandbox = self.claims.get(&sandbox_claim_name)?;
                execute(&sandbox, &command, time_limit(timeout)?, control).await.map(Answer::from)
            }
            Request::RunCode { code, sandbox_claim_name: Some(name), timeout, .. } => {
                run_code(&*self.claims.get(&name)?, &code, time_limit(timeout)?, control).await
            }
            Request::RunCode { code, sandbox_claim_name: None, warmpool, timeout } => {
                self.run_code_once(warmpool, &code, time_limit(timeout)?, control).await
            }
            Request::UploadFile { sandbox_claim_name, path, content, binary } => {
                self.at(&sandbox_claim_name, &path, cancelled, async |file| file.write(&content, binary).await).await
            }
            Request::DownloadFile { sandbox_claim_name, path, binary, offset, max_bytes } => {
                self.at(&sandbox_claim_name, &path, cancelled, async |file| file.read(binary, offset, max_bytes).await)
                    .await
            }
            Request::ListFiles { sandbox_claim_name, path, max_entries } => {
                self.at(&sandbox_claim_name, &path, cancelled, async |file| file.list(max_entries).await).await
            }
            Request::FileExists { sandbox_claim_name, path } => {
                self.at(&sandbox_claim_name, &path, cancelled, async |file| file.exists().await).await
            }
        }
    }

    async fn at(
        &self,
        name: &str,
        path: &str,
        cancelled: &CancellationToken,
        work: impl AsyncFnOnce(SandboxPath<'_>) -> Result<Value>,
    ) -> Result<Answer> {
        let sandbox = self.claims.get(name)?;
        let working = async { work(SandboxPath { sandbox: &sandbox.find().await?, path }).await };
        cancelled.run_until_cancelled(working).await.context("cancelled")?.map(Answer::from)
    }

    async fn pools(&self) -> Result<Vec<ListedPool>> {
        let offered = self.offered_pools(&self.cluster()?).await.inspect_err(|_| drop(self.cluster.take()));
        let pools = offered.map_err(for_the_user)?;
        if let Some(name) = self.only_pool.filter(|_| pools.is_empty()) {
            bail!("the cluster has no pool {name}; ask the user to run `k3d-gpu sandbox up`, and call again");
        }
        ensure!(
            !pools.is_empty(),
            "the cluster has no pool on offer; ask the user to make one with `k3d-gpu sandbox up`, or to start this \
             server with `--pool NAME` if it may use someone else's"
        );
        Ok(pools)
    }

    /// Another installer's pool may give its sandboxes any rights, and another user's gives them that user's network and
    /// key. So only the user can choose one of those.
    async fn offered_pools(&self, cluster: &Connection) -> Result<Vec<ListedPool>> {
        let mut pools = description::list(cluster).await?;
        pools.retain(|pool| match self.only_pool {
            Some(name) => pool.name == name,
            None => pool.is_offered,
        });
        Ok(pools)
    }

    async fn list_pools(&self) -> Result<Value> {
        let pools = self.pools().await?;
        let describe = |ListedPool { name, ready, description: it, .. }: &ListedPool| {
            let limits =
                json!({"cpu": it.cpu, "memory": it.memory, "disk": it.disk, "processes": it.processes, "gpu": it.gpu});
            json!({"name": name, "ready": ready, "image": it.image, "packages": it.packages, "limits": limits, "network": it.network})
        };
        Ok(json!({"pools": Value::from_iter(pools.iter().map(describe)), "default": default_of(&pools)}))
    }

    async fn choose_pool(&self, asked: Option<String>) -> Result<String> {
        let pools = self.pools().await?;
        let names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str()));
        match asked.as_deref().or(default_of(&pools)) {
            Some(name) if names.contains(&name) => Ok(name.into()),
            _ => bail!("call again with one of these as warmpool: {}", names.join(", ")),
        }
    }

    async fn run_code_once(
        &self,
        pool: Option<String>,
        code: &str,
        time_limit: Duration,
        control: &Control,
    ) -> Result<Answer> {
        let pool = self.choose_pool(pool).await?;
        let wait = Duration::from_secs_f64(USUAL_WAIT);
        let wanted = NewSandbox { pool, labels: BTreeMap::new(), wait, life: SHORT_LIFE, from: self.from.clone() };
        let sandbox = self.claims.create(&self.cluster()?, wanted, &control.cancelled).await?;
        let cell = run_code(&sandbox, code, time_limit, control).await;
        // One that cannot be deleted expires.
        let _ = self.claims.delete(&sandbox.claimed.name).await;
        cell
    }
}

fn for_the_user(error: anyhow::Error) -> anyhow::Error {
    anyhow!(
        "there is no cluster to use: {error:#}. Ask the user to start it with `k3d-gpu up` and `k3d-gpu sandbox up`"
    )
}

fn default_of(pools: &[ListedPool]) -> Option<&str> {
    match pools {
        [only] => Some(&only.name),
        _ => pools.iter().map(|pool| pool.name.as_str()).find(|name| *name == api::CPU_POOL),
    }
}

/// The cells of one sandbox take turns.
async fn run_code(sandbox: &Sandbox, code: &str, time_limit: Duration, control: &Control) -> Result<Answer> {
    let mut interpreter =
        control.cancelled.run_until_cancelled(sandbox.interpreter.lock()).await.context("cancelled")?;
    let cell = Cell { code, time_limit, variables: &BTreeMap::new() };
    let note = async |outcome: &Outcome| control.note(outcome.progress.as_deref().unwrap_or_default().as_bytes());
    interpreter.run(sandbox.find(), &cell, &control.cancelled, note).await.map(answer_to)
}

async fn execute(sandbox: &Sandbox, line: &str, time_limit: Duration, control: &Control) -> Result<Value> {
    let cancelled = &control.cancelled;
    // By stdin, a line has no limit on its length.
    let run_stdin = format!(r#"exec "$(command -v bash || command -v sh)" -c 'eval "$({})"'"#, with_lent_tools("cat"));
    let words = vec!["sh".into(), "-c".into(), run_stdin];
    let job =
        Job { words, limits: TimeLimits { wall: Some(time_limit), cpu: None }, keeps_sandbox: true, ..Job::default() };
    let (mut stdout, mut stderr) = (Capped::keeping(KEPT), Capped::keeping(KEPT));
    let [out, err] = [&mut stdout, &mut stderr].map(|it| InspectWriter::new(it.writer(), |data| control.note(data)));
    let caller = Caller::quiet(Streams::new(line.as_bytes(), out, err), cancelled);
    let run = async |shell: &Shell| if cancelled.is_cancelled() { None } else { Some(job.run(shell, caller).await) };
    let result = sandbox.claimed.shells.lend(sandbox.find(), run).await?.context("cancelled")?;
    if let Some(error) = result.error {
        bail!("{error:#}; {CHECK_STATUS}");
    }
    let note = match result.reason {
        EndReason::NotStarted => bail!("this pool's image has no sh; choose another from list_pools"),
        EndReason::Timeout if result.may_still_run.is_some() => Some("it may still run".into()),
        EndReason::Timeout => Some("it was stopped; raise timeout, or run it in the background".into()),
        _ => result.note,
    };
    let mut answer = json!({
        "exit_code": result.exit_code,
        "stdout": stdout.text(),
        "stderr": stderr.text(),
        "reason": result.reason,
        "truncated": stdout.is_cut() || stderr.is_cut(),
    });
    json_patch::merge(&mut answer, &json!({"note": note}));
    Ok(answer)
}
