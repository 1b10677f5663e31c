//! What `sandbox down` leaves to runs in progress and to other users. Pure.

use jiff::Timestamp;

use crate::{
    api::keys,
    finding::{Finding, Reason},
    k8s::{meta::Meta, object::Object},
    ownership::{dependents::Resident, verdict::US},
};

const WAY_OUT: &str = "--force removes it";

/// Who runs `down`, and when by the API server's clock.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    pub(crate) user: String,
    pub(crate) now: Timestamp,
    pub(crate) force: bool,
}

impl Caller {
    /// Why a part of a pool stays. One that names no user is anybody's.
    pub(super) fn spares_part(&self, part: &Object) -> Option<Finding> {
        let user = part.meta.annotation(keys::APPLIED_BY).filter(|user| *user != self.user && !self.force)?;
        Some(Finding::about(&part.id, Reason::OtherUser, format!("{user} applied this pool; {WAY_OUT}")).owned_by(US))
    }

    /// Why a claim stays.
    pub(super) fn spares_claim(&self, claim: &Resident) -> Option<Finding> {
        if self.force || claim.terminating {
            return None;
        }
        let user = claim.user.as_deref();
        let (reason, why) = match claim.claim.as_ref()?.renewed_until {
            Some(expiry) if expiry <= self.now => return None,
            Some(_) => (Reason::RunInProgress, format!("a run of {} is in progress", user.unwrap_or("someone"))),
            None => (Reason::OtherUser, format!("{} keeps this sandbox", user.filter(|user| *user != self.user)?)),
        };
        Some(Finding::about(&claim.id, reason, format!("{why}; {WAY_OUT}")).owned_by(US))
    }
}
