//! What a cluster cannot give the wanted pools, and whose pools they would replace. Pure.

use super::options::Options;
use crate::{
    api,
    api::{PROFILE_NAMESPACE, abilities::PROCESSES_IN_A_POD, keys},
    apply::Plan,
    cluster::abilities::{Abilities, no_gpu},
    finding::{Finding, Reason},
    k8s::Meta,
    ownership::Installation,
    pool::{
        container::Server,
        file::PoolFile,
        profile::{Profile, Remote, ids_of_pool},
        wanted::WantedPool,
    },
};

/// For a pool of another project, or a key of another user's, that this run would replace.
pub(super) fn refusal_for_other_users(profile: &Profile, options: &Options, live: &Installation) -> Option<Plan> {
    if options.force {
        return None;
    }
    let Some(file) = &profile.file else { return refusal_for_other_users_key(profile, options, live) };
    let problem = |pool: &WantedPool| {
        let mut parts = ids_of_pool(&pool.name).into_iter().filter_map(|id| live.ours(&id));
        let project = parts.find_map(|part| part.meta.annotation(keys::PROJECT).filter(|it| *it != file.project))?;
        let why = format!("belongs to project {project}, and this file to {}", file.project);
        Some(Finding::about(&api::POOL.at(PROFILE_NAMESPACE, &pool.name), Reason::OtherProject, why))
    };
    let problems = Vec::from_iter(file.pools.iter().filter_map(problem));
    if problems.is_empty() {
        return None;
    }
    let refusal = Plan::refusal("another project has a pool of that name; give yours another name", problems);
    Some(refusal.way_out(format!("{} --force", options.command()), "take the pool over from that project"))
}

fn refusal_for_other_users_key(profile: &Profile, options: &Options, live: &Installation) -> Option<Plan> {
    let mut stored = profile.stored_endpoint(live)?;
    let owner = std::mem::take(&mut stored.owner);
    let stays = match &options.pool.remote {
        Remote::AsStored => true,
        Remote::On(endpoint) => **endpoint == stored,
        Remote::Off => false,
    };
    if stays || owner.is_empty() || owner == options.user {
        return None;
    }
    let why = format!("has the model and the key of {owner}");
    let problem = Finding::about(&api::POOL.at(PROFILE_NAMESPACE, api::CPU_POOL), Reason::OtherUser, why);
    let summary = "another user turned remote mode on; give your model to a pool in a pool file, or add --force";
    Some(Plan::refusal(summary, vec![problem]))
}

/// For each pool of the file's project that the file does not have.
pub(super) fn left_out(file: &PoolFile, live: &Installation) -> Vec<String> {
    let of_project = live.all_of(api::POOL).filter(|pool| pool.meta.annotation(keys::PROJECT) == Some(&file.project));
    let names = of_project.map(|pool| &pool.id.name).filter(|name| file.pools.iter().all(|pool| pool.name != **name));
    let project = &file.project;
    let warning = |name: &String| {
        format!(
            "project {project} also has pool {name}, which is not in this file; `k3d-gpu sandbox down --pool {name}` removes it"
        )
    };
    names.map(warning).collect()
}

/// For pools that would never start, or would start as something else.
pub(super) fn refusal(cluster: &str, pools: &[WantedPool], abilities: &Abilities) -> Option<Plan> {
    if !pools.is_empty() && abilities.has_earlier_images() {
        let problem = Finding::new(Reason::Unhealthy, "an earlier k3d-gpu loaded its built-in images");
        let refusal = Plan::refusal(format!("{cluster} cannot run a pool from a file yet"), vec![problem]);
        return Some(refusal.way_out(renewal(abilities), "load this release's, as whoever made the cluster"));
    }
    let mut problems = Vec::new();
    for pool in pools {
        let id = api::POOL.at(PROFILE_NAMESPACE, &pool.name);
        if pool.gpu && abilities.gpus() == 0 {
            problems.push(Finding { object: Some(id.clone()), ..no_gpu(cluster) });
        }
        if let Some(class) = &pool.runtime_class
            && !abilities.has_class(class)
            && abilities.denied.is_none()
        {
            let why = format!("runtimeClass: there is no RuntimeClass {class}; `kubectl get runtimeclass` lists them");
            problems.push(Finding::about(&id, Reason::Unhealthy, why));
        }
    }
    if problems.is_empty() {
        return None;
    }
    Some(Plan::refusal(
        format!("{cluster} cannot run these pools; change the file, and run the command again"),
        problems,
    ))
}

fn renewal(abilities: &Abilities) -> &'static str {
    if abilities.is_local() { "k3d-gpu up" } else { "k3d-gpu image import --builtin" }
}

/// For each field that will not hold as it is written.
pub(super) fn warnings(pool: &WantedPool, abilities: &Abilities) -> Vec<String> {
    let mut warnings = Vec::new();
    let gpus = abilities.gpus();
    if pool.gpu && pool.replicas.is_some_and(|replicas| u32::from(replicas) > gpus) {
        warnings
            .push(format!("it keeps {gpus} warm, one for each GPU on offer; `k3d-gpu up --gpu-share N` offers more"));
    }
    if pool.processes.is_some_and(|count| count != PROCESSES_IN_A_POD) && !abilities.guards_processes() {
        let why =
            if abilities.is_local() { "until the cluster is restarted" } else { "as only a local cluster can set it" };
        warnings.push(format!("processes is ignored and kubelet's podPidsLimit applies, {why}"));
    }
    match Server::of(pool.image.as_deref(), abilities) {
        Server::Upstreams if pool.shell => {
            warnings.push("upstream's image has no shell behind the SDK's /execute".into())
        }
        Server::BuiltIn if abilities.has_earlier_images() => {
            warnings.push(format!("its image has no shell behind the SDK's /execute until `{}`", renewal(abilities)));
        }
        Server::Absent if pool.is_from_file() => warnings
            .push("the SDK works only if its image is from `image build`, as the cluster has no runtime to add".into()),
        _ => {}
    }
    warnings.into_iter().map(|warning| format!("pool {}: {warning}", pool.name)).collect()
}
