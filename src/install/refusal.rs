//! Why `sandbox up` must not go on, and the ways out.

use super::crd;
use crate::{
    api,
    apply::Plan,
    finding::{Finding, Reason},
    object::{Meta, Object, items, text},
    ownership::{Basis, Installation, RECORDED_VERSION, controller_container, controller_image},
};

pub(super) const UP: &str = "k3d-gpu sandbox up";

/// Another installer's controller or CRDs.
pub fn foreign(cluster: &str, live: &Installation, reclaim: bool) -> Option<Plan> {
    let (controllers, crds) = (live.foreign_controllers(), live.foreign_crds(reclaim));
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
    if owners.iter().any(|owner| owner.basis == Basis::Edit) {
        return Some(plan.way_out(format!("{UP} --reclaim"), "put k3d-gpu's image back"));
    } else if only_crds && owners.iter().all(|owner| owner.basis == Basis::Manager) {
        plan = plan.way_out(format!("{UP} --reclaim"), "use these CRDs; `down` will keep them");
    } else if !has_controller {
        plan = plan.way_out("reinstall its controller", format!("then run `{UP} --adopt`"));
    }
    Some(match owners.iter().find_map(|owner| owner.removal.clone()) {
        Some(command) => plan.way_out(command, "remove it with its installer"),
        None => plan.way_out("remove agent-sandbox with that installer", format!("then run `{UP}`")),
    })
}

pub fn downgrade(live: &Installation) -> Option<Plan> {
    let controller = live.object(&api::controller_id())?;
    let recorded = semver::Version::parse(controller.meta.annotation(RECORDED_VERSION)?).ok()?;
    (recorded > semver::Version::parse(crate::VERSION).ok()?).then(|| {
        let finding = Finding::about(&controller.id, Reason::NewerInstall, format!("installed by k3d-gpu {recorded}"));
        Plan::refusal(format!("k3d-gpu {} will not downgrade a newer one's install", crate::VERSION), vec![finding])
            .way_out(format!("upgrade k3d-gpu to {recorded}"), "or a later version")
            .way_out(format!("{UP} --adopt"), "keep that controller and add only the profile")
    })
}

/// The `sandbox up` that would not be refused here, if there is one. It needs no more of the CRDs than their marks.
pub(super) fn working_up(live: &Installation) -> Option<String> {
    let is_refused = |live: &Installation, reclaim| foreign("", live, reclaim).or_else(|| downgrade(live)).is_some();
    if !is_refused(live, false) {
        return Some(UP.into());
    }
    if has_extensions(live) {
        return Some(format!("{UP} --adopt"));
    }
    (!is_refused(live, true)).then(|| format!("{UP} --reclaim"))
}

fn has_extensions(live: &Installation) -> bool {
    live.controllers().iter().any(|(controller, _)| runs_extensions(controller))
}

/// The last word on a Go flag counts.
fn runs_extensions(controller: &Object) -> bool {
    let container = controller_container(controller);
    let words = items(&container["command"])
        .iter()
        .chain(items(&container["args"]))
        .flat_map(|word| text(word).split_whitespace());
    let last = words
        .filter_map(|word| word.strip_prefix("--extensions").or(word.strip_prefix("-extensions")))
        .rfind(|rest| rest.is_empty() || rest.starts_with('='));
    last.is_some_and(|rest| !["=false", "=f", "=0"].contains(&&*rest.to_lowercase()))
}

/// The controller that `--adopt` borrows.
pub fn adoptable<'a>(cluster: &str, live: &'a Installation) -> Result<&'a Object, Box<Plan>> {
    let controllers = Vec::from_iter(live.controllers().into_iter().map(|(controller, _)| controller));
    let running = |controller: &Object| controller.at("/spec/replicas") != 0;
    let Some(&best) =
        controllers.iter().rev().max_by_key(|controller| (runs_extensions(controller), running(controller)))
    else {
        let finding = Finding::new(Reason::NoController, "no Deployment or StatefulSet in any namespace runs one");
        let plan = Plan::refusal(format!("there is no agent-sandbox controller on {cluster} to adopt"), vec![finding]);
        let ways_out = foreign(cluster, live, false).map(|refusal| refusal.ways_out);
        return Err(ways_out
            .map_or_else(
                || plan.clone().way_out(UP, "install k3d-gpu's own"),
                |ways_out| Plan { ways_out, ..plan.clone() },
            )
            .into());
    };
    let mut problems = Vec::new();
    if !runs_extensions(best) {
        let why = format!("runs {} without --extensions, so it fills no pool", controller_image(best));
        problems.push(Finding::about(&best.id, Reason::NoExtensions, why));
    }
    for id in [api::TEMPLATE, api::POOL].iter().map(api::crd_id) {
        let why = live.object(&id).map_or(Some("is missing, so it does not serve"), |crd| {
            (!crd::serves(crd, api::VERSION)).then_some("does not serve")
        });
        problems
            .extend(why.map(|why| Finding::about(&id, Reason::VersionNotServed, format!("{why} {}", api::VERSION))));
    }
    if problems.is_empty() {
        return Ok(best);
    }
    let plan = Plan::refusal(format!("the agent-sandbox on {cluster} cannot run the profile"), problems);
    Err(plan.way_out("upgrade it with its installer", "to v0.5.0 or later, with its extensions turned on").into())
}
