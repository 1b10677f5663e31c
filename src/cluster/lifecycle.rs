//! `up`, `stop` and `down`, whichever the driver.

use anyhow::{Result, bail};

use super::{
    access,
    access::Grant,
    disk,
    disk::Disk,
    driver::{Driver, Hardware, missing},
    existing::{Existing, Found},
    k3d, kept,
    kept::Kept,
    local,
    target::Target,
};
use crate::{
    apply::Report,
    finding::{Finding, Reason, adding},
    sys::{child, child::Limit, invocation, progress::say, signal::Stop, variables::STATE_DIR},
};

pub(crate) async fn up(target: &Target, asked: Option<Driver>, hardware: Hardware, stop: &mut Stop) -> Result<Report> {
    let name = &target.cluster;
    let wait_for_k3d = if asked == Some(Driver::Local) { Limit::Optional } else { Limit::Query };
    let found = Found::look_up(name, wait_for_k3d).map_err(|error| offer_local(error, asked))?;
    let existing = match &found {
        Found::Managed(existing) => Some(existing.driver()),
        Found::Granted(grant) => Some(grant.driver),
        Found::Nothing => None,
    };
    let (driver, why) = match (existing, asked) {
        (Some(existing), Some(asked)) if existing != asked => {
            bail!("cluster {name} exists with the other driver; leave --driver out, or name another with --cluster")
        }
        (Some(driver), _) => (driver, "it exists"),
        (None, Some(driver)) => (driver, "as asked"),
        (None, None) if hardware.online == Some(false) => (Driver::Local, "only it can be offline"),
        (None, None) => match k3d::listed::find(name, Limit::Query) {
            Ok(_) => (Driver::K3d, "k3d and Docker answer"),
            Err(error) if child::was_cut_short(&error) => return Err(offer_local(error, asked)),
            Err(_) => (Driver::Local, "k3d with Docker is not available"),
        },
    };
    if driver == Driver::K3d && hardware.online == Some(false) {
        bail!("only a local cluster can be offline; leave --offline out, or make another with --cluster");
    }
    disk::require_space(target)?;
    if let Some(disk) = Disk::of_state_folder().filter(|disk| disk.is_full() && !matches!(found, Found::Granted(_))) {
        bail!(Finding::new(
            Reason::DiskFull,
            format!("{}, or set {STATE_DIR} to a folder elsewhere", disk.complaint())
        ));
    }
    say(format!("cluster {name}: {} driver ({why})", driver.word()));
    let report = match (found, driver) {
        (Found::Granted(grant), _) => up_without_sudo(&grant, &hardware)?,
        (_, Driver::Local) => local::start::up(target, hardware, stop).await?,
        (_, Driver::K3d) => k3d::start::up(target, hardware, stop).await?,
    };
    kept::forget(name)?;
    Ok(report.with("driver", driver.word()))
}

fn offer_local(error: anyhow::Error, asked: Option<Driver>) -> anyhow::Error {
    if Reason::of(&error) != Reason::Timeout || asked.is_some() {
        return error;
    }
    adding(error, ". `k3d-gpu up --driver local` needs no k3d")
}

fn up_without_sudo(grant: &Grant, hardware: &Hardware) -> Result<Report> {
    let flags = hardware.flags();
    if !flags.is_empty() || !grant.runs() {
        return Err(grant.needs_sudo(&format!("up{flags}")));
    }
    let kubeconfig = grant.kubeconfig();
    let summary = format!(
        "cluster {} is already up, and `{}` would update it; your kubeconfig is {}",
        grant.name,
        grant.with_sudo("up"),
        kubeconfig.display()
    );
    Ok(Report::saying(summary).with("kubeconfig", kubeconfig.to_string_lossy()))
}

pub(crate) async fn stop(target: &Target, force: bool) -> Result<Report> {
    let name = &target.cluster;
    let typed = if force { "stop --force" } else { "stop" };
    let existing = Found::look_up(name, Limit::Query)?.managed(typed)?.ok_or_else(|| missing(name))?;
    let start_command = match &existing {
        Existing::Local(_) => invocation::as_root("up", name),
        Existing::K3d(cluster) => {
            cluster.require_ours()?;
            cluster.start_command()
        }
    };
    let driver = existing.driver();
    let kept = kept::read(target, &existing).await;
    if !force
        && existing.runs_in_part()
        && let Some(refusal) = kept.refusal_to_stop(name, driver)
    {
        return Ok(refusal.with("driver", driver.word()));
    }
    let was_running = match &existing {
        Existing::Local(folder) => local::teardown::stop(target, folder, typed).await?,
        Existing::K3d(cluster) => k3d::teardown::stop(cluster)?,
    };
    let state = if was_running { "is stopped" } else { "is already stopped" };
    let mut report = Report::saying(format!("cluster {name} {state}; `{start_command}` starts it again"));
    match kept {
        Kept::These(claims) if was_running => {
            if let Err(error) = kept::remember(name, &claims) {
                report.warn(format!("a later `down` will not be able to name the kept sandboxes: {error:#}"));
            }
            kept::warn_of_stop(claims, &mut report);
        }
        Kept::Unknown(why) if was_running => {
            let lost = if driver == Driver::Local { "outside their pods' volumes" } else { "on no persistent volume" };
            report.warn(format!("any kept sandboxes lose the files that are {lost}; they could not be listed: {why}"))
        }
        _ => {}
    }
    Ok(report.with("driver", driver.word()))
}

pub(crate) async fn down(target: &Target) -> Result<Report> {
    let name = &target.cluster;
    let Some(existing) = Found::look_up(name, Limit::Query)?.managed("down")? else {
        let report = k3d::teardown::down_unlisted(target).await?;
        forget(name)?;
        return Ok(report);
    };
    if let Existing::K3d(cluster) = &existing
        && !cluster.is_ours()?
    {
        return k3d::teardown::down(cluster);
    }
    let kept = kept::read(target, &existing).await;
    let mut report = match &existing {
        Existing::Local(folder) => local::teardown::down(target, folder).await?,
        Existing::K3d(cluster) => k3d::teardown::down_locked(target, cluster).await?,
    };
    forget(name)?;
    kept.add_to(&mut report);
    Ok(report)
}

fn forget(name: &str) -> Result<()> {
    kept::forget(name)?;
    access::revoke(name)
}
