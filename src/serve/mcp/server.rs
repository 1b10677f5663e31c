//! The protocol, and the life of a server: it ends with its client, and takes its sandboxes along.

use std::{pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream::FuturesUnordered};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
    transport::async_rw::AsyncRwTransport,
};
use serde_json::json;
use tokio::{
    io,
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
    task::LocalSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{interpreter::Cell, session::Session, tools, tools::Request};
use crate::{cluster::advice, k8s::Connection, sys::progress::say};

const INSTRUCTIONS: &str = "\
These tools run code in Linux sandboxes, apart from the user's machine and its files. For one calculation or plot, call \
run_code alone. For more, call create_sandbox, give its name to the other tools, and end with delete_sandbox.";
/// For the calls that are under way when the input ends. Clients send a signal after about two seconds.
const LAST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);
/// It has room for the largest file in base64, and to tell a larger one its limit.
const LONGEST_MESSAGE: usize = 48 << 20;
const WIND_UP_WITHIN: Duration = Duration::from_secs(5);

struct Call {
    params: CallToolRequestParams,
    cancelled: CancellationToken,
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
        if !self.tools.iter().any(|tool| tool.name == params.name) {
            return Ok(
                result_of(Err(anyhow!("there is no tool {:.80}; choose one of those listed", params.name))).into()
            );
        }
        let (answer, answered) = oneshot::channel();
        // If the server is ending, the call is dropped, and so is its answer.
        let _ = self.calls.send(Call { params, cancelled: context.ct, answer });
        answered.await.map(Into::into).map_err(|_| ErrorData::internal_error("the server is ending", None))
    }
}

/// Serves one client, until its input ends or `stop` does.
pub(crate) async fn serve(
    mut input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Send + Unpin + 'static,
    connect: &dyn Fn() -> Result<Connection>,
    only_pool: Option<&str>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let session = Session::new(connect, only_pool);
    let mut instructions = INSTRUCTIONS.to_owned();
    if let Err(error) = session.cluster() {
        say(format!("warning: {error:#}"));
        instructions += &format!(" When this server started, {}.", advice::describe(&error));
    }
    let (calls, incoming) = mpsc::unbounded_channel();
    let handler = Handler { tools: tools::tools()?, instructions, calls };
    // rmcp would wait for every call after the end of its input, so it does not get to see that.
    let (mut to_protocol, from_client) = io::duplex(256 << 10);
    let reading = async {
        // An input that breaks has ended too.
        let _ = io::copy(&mut input, &mut to_protocol).await;
    };
    let transport = AsyncRwTransport::new_server(from_client, output).with_max_line_length(LONGEST_MESSAGE);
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

async fn answer_call(session: &Session<'_>, Call { params, cancelled, answer }: Call, is_over: &CancellationToken) {
    let mut working = pin!(async {
        let request = Request::read(&params.name, params.arguments.unwrap_or_default())?;
        session.call(request, &cancelled).await
    });
    let outcome = tokio::select! {
        outcome = &mut working => outcome,
        () = is_over.cancelled() => {
            cancelled.cancel();
            working.await
        }
    };
    // Nobody waits for that of a cancelled call.
    let _ = answer.send(result_of(outcome));
}

fn result_of(outcome: Result<Cell>) -> CallToolResult {
    match outcome {
        Ok(Cell { result, images }) => {
            let mut result = CallToolResult::structured(result);
            result.content.extend(images.into_iter().map(|image| ContentBlock::image(image, "image/png")));
            result
        }
        Err(error) => CallToolResult::structured_error(json!({"error": advice::describe(&error)})),
    }
}
