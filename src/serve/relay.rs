//! Carries one HTTP request, or a WebSocket, to a port of a sandbox.

use anyhow::{Context, Result};
use axum::{body::Body, extract::Request, http::header, response::Response};
use hyper_util::rt::TokioIo;

use crate::{
    k8s::Typed,
    sandbox::{forward, handle::Handle},
};

const HOP_BY_HOP: [&str; 4] = ["proxy-authorization", "connection", "keep-alive", "expect"];

pub(super) async fn relay(sandbox: &Handle, port: u16, mut request: Request) -> Result<Response> {
    let (forward, stream) = forward::open(&sandbox.cluster, sandbox, port).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // A failure here also fails the request or its body, where the caller sees it.
    let driver = tokio::spawn(connection.with_upgrades());
    let callers_end = hyper::upgrade::on(&mut request);
    *request.uri_mut() = request.uri().path_and_query().map_or("/", |path| path.as_str()).parse()?;
    let headers = request.headers_mut();
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    if headers.contains_key(header::UPGRADE) {
        headers.insert(header::CONNECTION, "upgrade".parse()?);
    }
    let answer = sender.send_request(request).await;
    let mut answer =
        answer.with_context(|| format!("sandbox {} does not answer on port {port}", sandbox.pod.name()))?;
    let sandboxs_end = hyper::upgrade::on(&mut answer);
    tokio::spawn(async move {
        if let Ok((near, far)) = tokio::try_join!(callers_end, sandboxs_end) {
            // Either side may go when it likes.
            let _ = forward::join(TokioIo::new(near), TokioIo::new(far)).await;
        }
        let _ = driver.await;
        drop(forward);
    });
    Ok(answer.map(Body::new))
}
