//! Why `sandbox up` must not go on, and the ways out.

use crate::{
    api,
    apply::{Plan, Report},
    cluster::{
        advice,
        advice::{Approach, UP},
    },
    finding::{Finding, Reason},
    install::{
        crd,
        observe::{Install, core_ids, observe},
    },
    k8s::{Detail, Meta, Object, Workload},
    ownership::{EvidenceKind, Installation, RECORDED_VERSION, container_of, image_of},
};

/// Another installer's controller or CRDs.
pub(crate) fn foreign(cluster: &str, live: &Installation, reclaim: bool) -> Option<Plan> {
    let controllers = live.foreign_controllers();
    let crds = live.foreign_crds(reclaim);
    let owner = controllers.iter().chain(&crds).find_map(|finding| finding.owner.clone())?;
    let owners =
        Vec::from_iter(live.controllers().into_iter().chain(live.crds()).filter_map(|(_, verdict)| verdict.owner()));
    let has_controller = !live.controllers().is_empty();
    let mut summary = format!("agent-sandbox on {cluster} belongs to {owner}");
    if !has_controller {
        summary += "; only its CRDs are left, so `k3d-gpu sandbox up --adopt` cannot help";
    }
    let only_crds = controllers.is_empty();
    let mut plan = Plan::refusal(summary, [controllers, crds].concat());
    if has_extensions(live) {
        plan = plan.way_out(format!("{UP} --adopt"), "keep that controller and add only the profile");
    } else if has_controller {
        plan = plan.way_out("have that controller run with --extensions", format!("then run `{UP} --adopt`"));
    }
    if owners.iter().any(|owner| owner.kind == EvidenceKind::Edit) {
        return Some(plan.way_out(format!("{UP} --reclaim"), "put k3d-gpu's image back"));
    } else if only_crds && owners.iter().all(|owner| owner.kind == EvidenceKind::Manager) {
        plan = plan.way_out(format!("{UP} --reclaim"), "use these CRDs; `down` will keep them");
    } else if !has_controller {
        plan = plan.way_out("reinstall its controller", format!("then run `{UP} --adopt`"));
    }
    Some(match owners.iter().find_map(|owner| owner.removal.clone()) {
        Some(command) => plan.way_out(command, "remove it with its installer"),
        None => plan.way_out("remove agent-sandbox with that installer", format!("then run `{UP}`")),
    })
}

pub(super) fn downgrade(live: &Installation) -> Option<Plan> {
    let controller = live.object(&api::controller_id())?;
    let recorded = semver::Version::parse(controller.meta.annotation(RECORDED_VERSION)?).ok()?;
    if recorded <= semver::Version::parse(crate::VERSION).ok()? {
        return None;
    }
    let finding = Finding::about(&controller.id, Reason::NewerInstall, format!("installed by k3d-gpu {recorded}"));
    let plan =
        Plan::refusal(format!("k3d-gpu {} will not downgrade a newer one's install", crate::VERSION), vec![finding])
            .way_out(format!("upgrade k3d-gpu to {recorded}"), "or a later version")
            .way_out(format!("{UP} --adopt"), "keep that controller and add only the profile");
    Some(plan)
}

/// The `sandbox up` that would not be refused here, if there is one. It needs no more of the CRDs than their marks.
pub(crate) fn working_approach(live: &Installation) -> Option<Approach> {
    let is_refused = |reclaim| foreign("", live, reclaim).or_else(|| downgrade(live)).is_some();
    if !is_refused(false) {
        Some(Approach::Plain)
    } else if has_extensions(live) {
        Some(Approach::Adopt)
    } else if !is_refused(true) {
        Some(Approach::Reclaim)
    } else {
        None
    }
}

fn has_extensions(live: &Installation) -> bool {
    live.controllers().iter().any(|(controller, _)| runs_extensions(controller))
}

/// The last word on a Go flag counts.
fn runs_extensions(controller: &Object) -> bool {
    let container = container_of(controller);
    let words = container.command.iter().chain(&container.args).flatten().flat_map(|word| word.split_whitespace());
    let last = words
        .filter_map(|word| word.strip_prefix("--extensions").or(word.strip_prefix("-extensions")))
        .rfind(|rest| rest.is_empty() || rest.starts_with('='));
    last.is_some_and(|rest| !["=false", "=f", "=0"].contains(&&*rest.to_lowercase()))
}

/// The controller that `--adopt` borrows: the first of those that serve it best.
pub(super) fn to_adopt(live: &Installation) -> Option<&Object> {
    let controllers = live.controllers().into_iter().map(|(controller, _)| controller);
    let is_running = |controller: &Object| Workload::of_live(controller).wanted != 0;
    controllers.rev().max_by_key(|controller| (runs_extensions(controller), is_running(controller)))
}

pub(super) fn unadoptable(cluster: &str, live: &Installation) -> Option<Plan> {
    let Some(controller) = to_adopt(live) else { return Some(nothing_to_adopt(cluster, live)) };
    let mut problems = Vec::new();
    if !runs_extensions(controller) {
        let why = format!("runs {} without --extensions, so it fills no pool", image_of(controller));
        problems.push(Finding::about(&controller.id, Reason::NoExtensions, why));
    }
    for id in [api::TEMPLATE, api::POOL].iter().map(api::crd_id) {
        let why = match live.object(&id) {
            None => "is missing, so it does not serve",
            Some(crd) if !crd::serves(crd, api::VERSION) => "does not serve",
            Some(_) => continue,
        };
        problems.push(Finding::about(&id, Reason::VersionNotServed, format!("{why} {}", api::VERSION)));
    }
    if problems.is_empty() {
        return None;
    }
    let plan = Plan::refusal(format!("the agent-sandbox on {cluster} cannot run the profile"), problems);
    Some(plan.way_out("upgrade it with its installer", "to v0.5.0 or later, with its extensions turned on"))
}

fn nothing_to_adopt(cluster: &str, live: &Installation) -> Plan {
    let finding = Finding::new(Reason::NoController, "no Deployment or StatefulSet in any namespace runs one");
    let plan = Plan::refusal(format!("there is no agent-sandbox controller on {cluster} to adopt"), vec![finding]);
    match foreign(cluster, live, false) {
        Some(for_crds) => Plan { ways_out: for_crds.ways_out, ..plan },
        None => plan.way_out(UP, "install k3d-gpu's own"),
    }
}

/// For the failure of a command that does not know whose the controller is.
pub(crate) async fn fit_to_cluster(install: &Install, report: &mut Report) {
    // The failure stands, with or without this.
    if let Ok(live) = observe(install, &core_ids(), Detail::Metadata).await {
        advice::use_approach(report, working_approach(&live));
    }
}
