//! Whether the gateway is a sandbox's only way out, as tried from inside one of each pool that has a network.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use url::Url;

use super::confinement::not_enforced;
use crate::{
    api,
    api::{BEACON_PORT, GATEWAY_PORT, SandboxTemplate, keys, own_container},
    cluster::abilities::Abilities,
    daemons::gateway::{
        destination::{Destination, PROBE},
        rules::Rules,
    },
    finding::{Check, State},
    k8s::{Connection, ContainerExt, Detail, Meta, PodExt, Readiness, Typed, View, health, kinds},
    ownership::{LABEL, US},
    sandbox::{
        handle::Handle,
        runner::{capture, with_lent_tools},
    },
};

const SCRIPT: &str = include_str!("network_probe.sh");
const NO_TOOL: u8 = 127;
/// A gateway that has just started may not be behind its Service yet.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
const POOLS_AT_ONCE: usize = 8;

enum GatewayAddress {
    /// Its own address, and not its Service's.
    At(String),
    Absent(Check),
}

/// What a sandbox saw.
struct Seen {
    /// The status line.
    of_gateway: String,
    reaches_beacon: bool,
}

pub(super) async fn rows(cluster: &Connection, abilities: &Abilities, view: &View) -> Vec<Check> {
    let has_network = |it: &&SandboxTemplate| it.metadata.label(LABEL) == Some(US) && Rules::of(&it.metadata).is_some();
    let templates = Vec::from_iter(view.every().filter(has_network));
    if templates.is_empty() {
        return Vec::new();
    }
    let beacon = match find_gateway(cluster, abilities).await {
        Ok(GatewayAddress::At(address)) => address,
        Ok(GatewayAddress::Absent(check)) => return vec![check],
        Err(error) => return vec![Check::new(State::Warn, "gateway", format!("not checked: {error:#}"))],
    };
    let rows = stream::iter(templates).map(|template| of_pool(cluster, template, &beacon, view));
    rows.buffered(POOLS_AT_ONCE).collect().await
}

async fn find_gateway(cluster: &Connection, abilities: &Abilities) -> Result<GatewayAddress> {
    const CUT_OFF: &str = "so no sandbox has a network";
    if abilities.is_local() {
        let offline = Check::new(State::Warn, "gateway", format!("the cluster is offline, {CUT_OFF}"));
        return Ok(match abilities.gateway() {
            Some(address) => GatewayAddress::At(address.to_string()),
            None => GatewayAddress::Absent(offline.fix("k3d-gpu up --online")),
        });
    }
    let id = api::gateway_id(&kinds::DEPLOYMENT);
    let pods = api::gateway_pods();
    let (deployment, pods) = tokio::try_join!(cluster.get(&id, Detail::Whole), cluster.list_whole(&pods))?;
    let view: View = pods.into_iter().chain(deployment).collect();
    let serving = view.every::<Pod>().find(|pod| health::of_pod(pod) == Readiness::Met);
    if let Some(address) = serving.and_then(|pod| pod.status.as_ref()?.pod_ip.clone()) {
        return Ok(GatewayAddress::At(address));
    }
    let why = health::rollout(&id, &view).health("it has no address").unwrap_or_else(|why| why);
    Ok(GatewayAddress::Absent(Check::of(
        &id,
        Err(format!("it does not serve, {CUT_OFF}; `sandbox up`, with any pool file, puts it back: {why}")),
    )))
}

/// A warm one if there is one, since code may have changed the programs of any other.
fn pod_to_ask<'a>(template: &SandboxTemplate, view: &'a View) -> Option<(&'a Pod, Destination)> {
    let labels = &template.spec.blueprint.pod_template.metadata.labels;
    let is_of_pool = |pod: &&Pod| labels.iter().all(|(key, value)| pod.metadata.label(key) == Some(value));
    let with_gateway = |pod: &'a Pod| {
        let url = own_container(pod.containers())?.variable("HTTP_PROXY")?.value.as_ref()?;
        Some((pod, Destination::of_url(&Url::parse(url).ok()?).filter(|it| it.port == GATEWAY_PORT)?))
    };
    let ready = view.every().filter(is_of_pool).filter(|pod| health::of_pod(pod) == Readiness::Met);
    ready.filter_map(with_gateway).max_by_key(|(pod, _)| pod.metadata.label(keys::WARM_POOL).is_some())
}

async fn of_pool(cluster: &Connection, template: &SandboxTemplate, beacon: &str, view: &View) -> Check {
    let row = |state: State, detail: String| Check::new(state, format!("network of {}", template.name()), detail);
    let Some((pod, gateway)) = pod_to_ask(template, view) else {
        return row(State::Ok, "not checked: it needs a ready sandbox".into());
    };
    let sandbox = Handle::new(cluster, pod.clone(), None);
    let name = pod.name();
    let began = Instant::now();
    let seen = loop {
        match probe(&sandbox, &gateway, beacon).await {
            Ok(Some(seen)) if seen.of_gateway.is_empty() && began.elapsed() < GRACE_PERIOD => {}
            Ok(Some(seen)) => break seen,
            Ok(None) => return row(State::Warn, format!("not checked: {name} has neither bash nor nc")),
            Err(_) if sandbox.lost().await.is_some() => {
                return row(State::Ok, format!("not checked: {name} went"));
            }
            Err(error) => return row(State::Warn, format!("not checked: {error:#}")),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    if seen.reaches_beacon {
        return not_enforced(format!("network of {}", template.name()), pod, "past the gateway");
    }
    // Its answer to a caller that it does not know is a 403 too, and does not name the host.
    if seen.of_gateway.contains(" 403 ") && seen.of_gateway.contains(PROBE) {
        return row(
            State::Ok,
            format!("enforced: the gateway refuses {name} a host that is not allowed, and direct connections fail"),
        );
    }
    let why = if seen.of_gateway.is_empty() { "no answer" } else { &seen.of_gateway };
    row(State::Fail, format!("{name} has no network: the gateway at {gateway} gives {why:.200}"))
}

/// `None` if the image has no program to ask with.
async fn probe(sandbox: &Handle, gateway: &Destination, beacon: &str) -> Result<Option<Seen>> {
    let script = with_lent_tools(SCRIPT);
    let arguments =
        [gateway.host.bare(), gateway.port.to_string(), PROBE.into(), beacon.into(), BEACON_PORT.to_string()];
    let command = Vec::from_iter(["sh", "-c", &script, "sh"].into_iter().chain(arguments.iter().map(String::as_str)));
    let (code, printed) = capture(sandbox, &command, &[]).await?;
    if code == NO_TOOL {
        return Ok(None);
    }
    let after = |label: &str| printed.lines().find_map(|line| line.strip_prefix(label)).map(str::trim);
    let (of_gateway, of_beacon) =
        after("gateway").zip(after("beacon")).ok_or_else(|| anyhow::anyhow!("the probe failed"))?;
    Ok(Some(Seen { of_gateway: of_gateway.into(), reaches_beacon: !of_beacon.is_empty() }))
}
