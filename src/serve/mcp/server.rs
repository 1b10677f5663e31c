//! The protocol, and the life of a server: it ends with its client, and takes its sandboxes along.

use std::{convert::Infallible, future::pending, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot, watch},
    task::LocalSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    answer::{Answer, Control},
    session::Session,
    tools,
    tools::Request,
    transport,
};
use crate::{cluster::advice, sys::progress::say};

const INSTRUCTIONS: &str = "\
These tools run code in Linux sandboxes, apart from the user's machine and its files. For one calculation or plot, call \
run_code alone. For more, call create_sandbox, give its name to the other tools, and end with delete_sandbox.";
/// For the calls that are under way when the input ends. Clients send a signal after about two seconds.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const WIND_UP_WITHIN: Duration = Duration::from_secs(5);

struct Call {
    request: Request,
    control: Control,
    answer: oneshot::Sender<CallToolResult>,
}

/// rmcp wants work that can move between threads. The commands' code cannot, so each call is handed over.
struct Handler {
    tools: Vec<Tool>,
    instructions: String,
    calls: mpsc::UnboundedSender<Call>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("k3d-gpu", crate::VERSION))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let request = match self.tools.iter().find(|tool| tool.name == params.name) {
            Some(tool) => Request::read(tool, params.arguments.unwrap_or_default()),
            None => Err(anyhow!("there is no tool {:.80}; choose one of those listed", params.name)),
        };
        let request = match request {
            Ok(request) => request,
            Err(error) => return Ok(result_of(Err(error)).into()),
        };
        let (answer, answered) = oneshot::channel();
        let (last_line, last_lines) = watch::channel(String::new());
        // If the server is ending, the call is dropped, and so is its answer.
        let _ =
            self.calls.send(Call { request, control: Control { cancelled: context.ct.clone(), last_line }, answer });
        tokio::select! {
            answer = answered => answer.map(Into::into).map_err(|_| ErrorData::internal_error("the server is ending", None)),
            never = report_progress(&context, last_lines) => match never {},
        }
    }
}

/// To a client that has asked for it. Many then wait for longer.
async fn report_progress(context: &RequestContext<RoleServer>, last_line: watch::Receiver<String>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else { return pending().await };
    let mut waited = Duration::ZERO;
    while context.ct.run_until_cancelled(sleep(PROGRESS_EVERY)).await.is_some() {
        waited += PROGRESS_EVERY;
        let mut progress = ProgressNotificationParam::new(token.clone(), waited.as_secs_f64());
        progress.message = Some(last_line.borrow().clone()).filter(|line| !line.is_empty());
        // If the client has gone, the server ends.
        let _ = context.peer.notify_progress(progress).await;
    }
    pending().await
}

/// Serves one client, until its input ends or `stop` does.
pub(crate) async fn serve(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Send + Unpin + 'static,
    session: Session<'_>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut instructions = INSTRUCTIONS.to_owned();
    if let Err(error) = session.cluster() {
        say(format!("warning: {error:#}"));
        instructions += &format!(" When this server started, {}.", advice::describe(&error));
    }
    let (calls, incoming) = mpsc::unbounded_channel();
    let handler = Handler { tools: tools::tools()?, instructions, calls };
    let (transport, reading) = transport::over(input, output);
    let speaking = async { anyhow::Ok(handler.serve(transport).await?.waiting().await?) };
    let is_over = CancellationToken::new();
    let interpreters = LocalSet::new();
    let mut working = pin!(interpreters.run_until(work(&session, incoming, &is_over)));
    let outcome = tokio::select! {
        outcome = speaking => outcome.map(drop),
        () = async { reading.await; sleep(LAST_ANSWERS_WITHIN).await } => Ok(()),
        () = stop => Ok(()),
        () = &mut working => Ok(()),
    };
    is_over.cancel();
    // A sandbox that is being made is released by its own call.
    let _ = tokio::join!(session.claims.delete_all(), timeout(WIND_UP_WITHIN, working));
    session.claims.delete_all().await;
    outcome
}

/// Runs the calls side by side. Once it `is_over`, cancels them and waits for their ends.
async fn work(session: &Session<'_>, mut incoming: mpsc::UnboundedReceiver<Call>, is_over: &CancellationToken) {
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(call) = incoming.recv() => running.push(answer_call(session, call, is_over)),
            Some(()) = running.next() => {}
            () = is_over.cancelled() => return running.collect().await,
        }
    }
}

async fn answer_call(session: &Session<'_>, Call { request, control, answer }: Call, is_over: &CancellationToken) {
    let mut working = pin!(session.call(request, &control));
    let outcome = tokio::select! {
        outcome = &mut working => outcome,
        () = is_over.cancelled() => {
            control.cancelled.cancel();
            working.await
        }
    };
    // Nobody waits for that of a cancelled call.
    let _ = answer.send(result_of(outcome));
}

fn result_of(outcome: Result<Answer>) -> CallToolResult {
    match outcome {
        Ok(answer) => answer.into(),
        Err(error) => CallToolResult::structured_error(json!({"error": advice::describe(&error)})),
    }
}
