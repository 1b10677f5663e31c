//! `sandbox status`: whose each part is, and whether it works.

use anyhow::Result;
use futures::future::try_join_all;

use super::{pools, pools::CheckTime};
use crate::{
    api,
    apply::Report,
    cluster::{
        abilities::Abilities,
        advice,
        advice::{Approach, UP},
    },
    finding::{Check, State, unless_forbidden},
    id::Kind,
    install::{
        observe::{Install, core_ids, observe},
        up::refusal::working_approach,
    },
    k8s::{Connection, Detail, Meta, Object, View, health, is_served, pods_of},
    ownership::{InstallOwner, Installation, Verdict, image_of, judge},
    sys::signal::Stop,
};

/// Adds the rows of `status` to the report of an `up` that has waited for all to be ready.
pub(crate) async fn with_checks(mut of_up: Report, install: &Install, stop: &mut Stop) -> Report {
    match stop.or_signal(status(install, CheckTime::JustFilled)).await {
        Ok(Ok(status)) => of_up.add_checks(status.checks),
        Ok(Err(error)) => of_up.fail(error),
        Err(_) => of_up.warn("interrupted after all was done; `k3d-gpu sandbox status` shows it".into()),
    }
    of_up
}

pub(crate) async fn status(install: &Install, time: CheckTime) -> Result<Report> {
    let cluster = &install.cluster;
    let ids = core_ids();
    // The inner failure counts only if the CRDs are sound.
    let of_profile = async {
        let abilities = Abilities::read(cluster).await?;
        anyhow::Ok(pools::rows(cluster, &abilities, time).await)
    };
    // A CRD's status comes only with its whole schema, so discovery is asked instead whether it is served.
    let served = try_join_all(api::KINDS.map(async |kind| is_served(cluster, &kind).await));
    let (live, of_profile, served) = tokio::join!(observe(install, &ids, Detail::Metadata), of_profile, served);
    let live = live?;
    let of_profile = of_profile?;

    let of_controllers = controllers(cluster, &live).await?;
    let a_controller_works = of_controllers.iter().any(|check| check.state == State::Ok);
    let of_crds = Vec::from_iter(api::KINDS.iter().zip(served?).map(|(kind, is_served)| crd(&live, kind, is_served)));
    let all_are_served = of_crds.iter().all(|check| check.state == State::Ok);

    let mut report = Report::default().with("owner", live.owner());
    report.add_checks([Check::ok("owner", live.owner())]);
    report.add_checks(of_controllers);
    report.add_checks(router(cluster).await?);
    // Where nothing is installed, the controller's row has said so.
    if live.holder() != InstallOwner::Nobody || !live.crds().is_empty() {
        report.add_checks(of_crds);
    }
    if all_are_served {
        report.add_checks(of_profile?);
    }
    // `--adopt` mends only the profile, and waits for the controller in vain.
    let approach = working_approach(&live).filter(|approach| *approach != Approach::Adopt || a_controller_works);
    advice::use_approach(&mut report, approach);
    Ok(report)
}

async fn controllers(cluster: &Connection, live: &Installation) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (controller, verdict) in live.controllers() {
        checks.push(workload(cluster, controller, verdict).await?);
    }
    if checks.is_empty() {
        checks.push(Check::new(State::Fail, "controller", format!("there is none on {}", cluster.name)).fix(UP));
    }
    Ok(checks)
}

/// Another installer's has another name, and no row.
async fn router(cluster: &Connection) -> Result<Option<Check>> {
    let deployment = unless_forbidden(cluster.get(&api::router_deployment(), Detail::Whole).await)?;
    let Some(deployment) = deployment else { return Ok(None) };
    workload(cluster, &deployment, &judge(&deployment)).await.map(Some)
}

async fn workload(cluster: &Connection, workload: &Object, verdict: &Verdict) -> Result<Check> {
    let pods = cluster.list_whole(&pods_of(workload)).await?;
    let view: View = pods.into_iter().chain([workload.clone()]).collect();
    let about = |health: String| format!("{}; runs {}; {health}", verdict.summary(), image_of(workload));
    let health = health::rollout(&workload.id, &view).health("rolled out").map(about).map_err(about);
    Ok(Check::of(&workload.id, health).fix(format!("kubectl describe {}", workload.id.kubectl())))
}

fn crd(live: &Installation, kind: &Kind, is_served: bool) -> Check {
    let id = api::crd_id(kind);
    let health = match live.get(&id) {
        None => Err("missing".into()),
        Some((crd, verdict)) if crd.meta.terminating() => Err(format!("{}; Terminating", verdict.summary())),
        Some((_, verdict)) if !is_served => Err(format!("{}; does not serve {}", verdict.summary(), api::VERSION)),
        Some((_, verdict)) => Ok(verdict.summary()),
    };
    Check::of(&id, health)
}
