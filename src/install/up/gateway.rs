//! Whether a cluster can give pools a network, and the gateway's objects where it runs as a pod. Pure.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::options::Options;
use crate::{
    api,
    api::{PROFILE_NAMESPACE, share},
    apply::Plan,
    cluster::{abilities::Abilities, k3d::network::MACHINE_IN_K3D},
    daemons::gateway::{
        addresses::{Reach, reach_of},
        destination::MACHINE,
    },
    finding::{Finding, Reason},
    k8s::{Object, items, kinds, text},
    ownership::Installation,
    pool::wanted::WantedPool,
};

/// In a plan that is made afresh once the Service has its address.
pub(super) const NO_ADDRESS_YET: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

pub(super) fn runs_as_pod(pools: &[WantedPool], abilities: &Abilities) -> bool {
    pools.iter().any(|pool| !pool.network.is_empty()) && !abilities.is_local()
}

pub(super) fn address(live: &Installation) -> Option<IpAddr> {
    live.ours(&api::gateway_id(&kinds::SERVICE))?.text("/spec/clusterIP").parse().ok()
}

fn image(options: &Options, live: &Installation, abilities: &Abilities) -> Option<String> {
    let on_nodes = abilities.builtin().filter(|_| abilities.is_k3d()).map(|images| images.runtime);
    options.builtin_image(on_nodes, live.ours(&api::gateway_id(&kinds::DEPLOYMENT)))
}

pub(super) fn refusal(
    cluster: &str,
    pools: &[WantedPool],
    options: &Options,
    live: &Installation,
    abilities: &Abilities,
) -> Option<Plan> {
    let asking = Vec::from_iter(pools.iter().filter(|pool| !pool.network.is_empty()));
    let first = asking.first()?;
    let problems = |pools: &[&WantedPool], why: &str| {
        let about = |name: &str| Finding::about(&api::POOL.at(PROFILE_NAMESPACE, name), Reason::Unhealthy, why);
        Vec::from_iter(pools.iter().map(|pool| about(&pool.name)))
    };
    let all = problems(&asking, "it asks for a network");
    if abilities.is_local() {
        let refusal = Plan::refusal(format!("{cluster} is offline"), all);
        let way = "turn on its network access, as the user who created the cluster";
        // `--remote` has always been taken there, and `status` says what it lacks.
        return (abilities.gateway().is_none() && first.is_from_file())
            .then(|| refusal.way_out("k3d-gpu up --online", way));
    }
    if image(options, live, abilities).is_none() {
        let refusal = Plan::refusal(format!("{cluster} has no image for the gateway"), all)
            .way_out("k3d-gpu image build -o gateway.tar", "write the built-in image, and push it to your registry");
        return Some(
            refusal.way_out(format!("{} --gateway-image REF", options.command()), "name the built-in image there"),
        );
    }
    let to_machine = Vec::from_iter(asking.iter().copied().filter(|pool| pool.network.reaches_machine()));
    if to_machine.is_empty() || abilities.is_k3d() {
        return None;
    }
    let why =
        "hostPorts, or a model on the loopback, needs a cluster on this machine; name a host that the nodes reach";
    Some(Plan::refusal(format!("{cluster} cannot reach ports on this machine"), problems(&to_machine, why)))
}

pub(super) fn warnings(pools: &[WantedPool], options: &Options, abilities: &Abilities) -> Vec<String> {
    let mut warnings = Vec::new();
    if options.gateway_image.is_some() && options.adopt && !runs_as_pod(pools, abilities) {
        let why = if abilities.is_local() { "a local cluster has its own" } else { "no pool asks for a network" };
        warnings.push(format!("--gateway-image is not used, as {why}"));
    }
    for WantedPool { name, network, .. } in pools {
        for entry in network.allow.iter().filter(|entry| entry.is_this_machine()) {
            warnings.push(format!("pool {name}: allow never leads to {entry}; hostPorts does, as {MACHINE}"));
        }
        if network.reaches_machine() && !abilities.is_local() {
            warnings.push(format!(
                "pool {name}: unless Docker runs in a virtual machine, k3d reaches only servers that also listen on Docker's network"
            ));
        }
    }
    warnings
}

/// With `NO_ADDRESS_YET`, all but the Service and the policy are only for show.
pub(super) fn objects(
    options: &Options,
    address: IpAddr,
    live: &Installation,
    abilities: &Abilities,
) -> Result<Vec<Object>> {
    let mut arguments = vec![format!("--address={address}")];
    if abilities.is_k3d() {
        let machine = abilities.machine_address().map_or(MACHINE_IN_K3D.into(), |address| address.to_string());
        arguments.push(format!("--machine={machine}"));
    }
    arguments.extend(public_ranges(live, abilities).iter().map(|range| format!("--cluster-range={range}")));
    let patch =
        json!({"image": image(options, live, abilities).context("the gateway has no image")?, "args": arguments});

    let mut objects = share::GATEWAY.objects()?;
    let known = api::gateway_ids();
    if let Some(other) = objects.iter().find(|object| !known.contains(&object.id)) {
        anyhow::bail!("gateway.yml holds {}, which `down` would not find; remove it", other.id);
    }
    let containers = objects.iter_mut().filter_map(|it| it.body.pointer_mut("/spec/template/spec/containers/0"));
    containers.for_each(|container| json_patch::merge(container, &patch));
    Ok(objects)
}

/// Those of the API server's addresses that a rule for the internet would cover.
pub(super) fn public_api_addresses(live: &Installation) -> Vec<IpAddr> {
    let endpoints = live.all_of(kinds::ENDPOINT_SLICE).flat_map(|slice| slice.items("/endpoints"));
    let addresses = endpoints.flat_map(|endpoint| items(&endpoint["addresses"])).filter_map(|it| text(it).parse().ok());
    let public = BTreeSet::from_iter(addresses.filter(|address| reach_of(*address) == Reach::Public));
    public.into_iter().collect()
}

/// Those of the cluster's own addresses that the gateway would else take for public ones.
fn public_ranges(live: &Installation, abilities: &Abilities) -> Vec<IpNet> {
    let mut stated = Vec::new();
    for node in abilities.typed_nodes() {
        stated.extend(node.spec.and_then(|spec| spec.pod_cidrs).unwrap_or_default());
        let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
        stated.extend(addresses.into_iter().map(|it| it.address));
    }
    let of_services = live.all_of(kinds::SERVICE_RANGE).flat_map(|range| range.items("/spec/cidrs"));
    stated.extend(of_services.map(|range: &Value| text(range).to_owned()));
    let read = |text: &String| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok();
    IpNet::aggregate(&stated.iter().filter_map(read).filter(|range| reach_of(range.addr()) == Reach::Public).collect())
}
