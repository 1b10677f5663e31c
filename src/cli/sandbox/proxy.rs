//! `sandbox proxy`.

use anyhow::{Context, Result};

use crate::{
    api,
    api::PROFILE_NAMESPACE,
    cli::invocation::{Invocation, Output},
    sandbox::claim::only_pool,
    serve::{
        listener::Listener,
        proxy::{Role, serve},
    },
    sys::{progress::say, signal::Stop},
};

pub(super) async fn run(port: u16, invocation: &Invocation) -> Result<Output> {
    let cluster = invocation.connect_and_say()?;
    let mut stop = Stop::catch()?;
    let listener = Listener::bind(port).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let url = format!("http://{}", listener.address()?);
    invocation.announce("url", &url);
    let advising = async {
        // With several pools the default one stands for any.
        let pool = only_pool(&cluster).await.ok().flatten();
        say(python_for(&url, pool.as_deref().unwrap_or(api::CPU_POOL)));
        std::future::pending().await
    };
    tokio::select! {
        never = serve(cluster.clone(), listener, Role::Proxy) => match never {},
        never = advising => never,
        _ = stop.received() => say("the proxy is stopped; sandboxes are left as they are"),
    }
    Ok(Output::Exit(0))
}

fn python_for(url: &str, pool: &str) -> String {
    format!(
        r#"# In Python, with KUBECONFIG naming this cluster, as `k3d-gpu kubeconfig --path` prints it:
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig
client = SandboxClient(connection_config=SandboxDirectConnectionConfig(api_url="{url}"))
sandbox = client.create_sandbox("{pool}", namespace="{PROFILE_NAMESPACE}")
print(sandbox.commands.run("echo hello").stdout)
sandbox.terminate()"#
    )
}
