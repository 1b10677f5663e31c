//! Stands between k3d-gpu and a real API server, to see each request and to fail chosen ones.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use axum::body::Body;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper_util::rt::TokioIo;

use super::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub method: String,
    pub uri: String,
}

impl Seen {
    pub fn writes(&self) -> bool {
        self.method != "GET" && !self.uri.contains("dryRun")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The server never sees the request.
    Status(u16),
    /// The server carries it out, and the answer is lost.
    Dropped,
    /// The server carries it out, and no answer ever comes.
    Stalled,
}

type Rule = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    seen: Vec<Seen>,
    writes: BTreeSet<String>,
    stalled: bool,
}

pub struct Proxy {
    pub address: std::net::SocketAddr,
    pub kubeconfig: String,
    state: Arc<Mutex<State>>,
    server: tokio::task::JoinHandle<()>,
}

impl Proxy {
    pub fn to(cluster: &Cluster) -> Self {
        let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, state, client) =
            (listener.local_addr().unwrap(), Arc::<Mutex<State>>::default(), cluster.api().client);
        let kubeconfig = json!({
            "current-context": "proxied",
            "contexts": [{"name": "proxied", "context": {"cluster": "proxied"}}],
            "clusters": [{"name": "proxied", "cluster": {"server": format!("http://{address}")}}],
        });
        let kubeconfig =
            cluster.write(&format!("proxy-{}.json", address.port()), kubeconfig.to_string()).display().to_string();
        let shared = state.clone();
        let server = runtime().spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (client, state) = (client.clone(), shared.clone());
                let service = hyper::service::service_fn(move |request| pass(request, client.clone(), state.clone()));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self { address, kubeconfig, state, server }
    }

    /// Also forgets what it has seen.
    pub fn rule(&self, rule: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        *self.state.lock().unwrap() = State { rule: Some(Box::new(rule)), ..State::default() };
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    /// The writes that reached the server, but for the lock's.
    pub fn writes(&self) -> BTreeSet<String> {
        self.state.lock().unwrap().writes.clone()
    }

    pub fn has_stalled(&self) -> bool {
        self.state.lock().unwrap().stalled
    }

    pub fn command(&self, cluster: &Cluster, line: &str) -> Command {
        let mut command = cluster.command(line);
        command.env("K3D_GPU_KUBECONFIG", &self.kubeconfig);
        command
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn pass(
    request: Request<Incoming>,
    client: kube::Client,
    state: Arc<Mutex<State>>,
) -> anyhow::Result<Response<Body>> {
    let seen = Seen { method: request.method().to_string(), uri: request.uri().path_and_query().unwrap().to_string() };
    let fault = {
        let mut state = state.lock().unwrap();
        state.seen.push(seen.clone());
        state.rule.as_mut().and_then(|rule| rule(&seen))
    };
    if let Some(Fault::Status(code)) = fault {
        let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "a test failed this request"});
        return Ok(Response::builder().status(code).body(status.to_string().into())?);
    }
    if seen.writes() && !seen.uri.contains("/leases") {
        // Creates of one kind share a path, and differ in length.
        let length = (seen.method == "POST").then(|| request.body().size_hint().lower());
        state.lock().unwrap().writes.insert(format!("{} {} {length:?}", seen.method, seen.uri));
    }
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    head.uri = seen.uri.parse()?;
    let answer = client.send(Request::from_parts(head, body.collect().await?.to_bytes().to_vec().into())).await?;
    if fault == Some(Fault::Stalled) {
        state.lock().unwrap().stalled = true;
        std::future::pending::<()>().await;
    }
    anyhow::ensure!(fault.is_none(), "dropped");
    Ok(answer.map(Body::new))
}
