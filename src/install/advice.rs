//! Makes each `sandbox up` that a report offers one that works on this cluster.

use super::{
    observe::{core_ids, observe},
    options::{Approach, UP},
    refusal::working_approach,
    setup::Install,
};
use crate::{apply::report::Report, k8s::source::Detail};

/// `None` where none would work.
pub(crate) fn fit(report: &mut Report, approach: Option<Approach>) {
    let Some(approach) = approach else {
        for check in &mut report.checks {
            check.fix.take_if(|command| command.starts_with(UP));
        }
        return;
    };
    report.rewrite_commands(|command| match command.strip_prefix(UP) {
        Some(flags) => approach.command() + flags,
        None => command.into(),
    });
}

/// For the failure of a command that does not know whose the controller is.
pub(crate) async fn fit_to_cluster(install: &Install, report: &mut Report) {
    // The failure stands, with or without this.
    if let Ok(live) = observe(install, &core_ids(), Detail::Metadata).await {
        fit(report, working_approach(&live));
    }
}
