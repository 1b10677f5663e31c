//! A sandbox that a server has made for its client. Its claim is renewed, so it expires only once the server is gone.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result};
use tokio::{task::spawn_local, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    api,
    api::{PROFILE_NAMESPACE, SandboxClaim},
    apply::delete_own,
    id::Id,
    k8s::Connection,
    sandbox::{
        claim::{Claim, ClaimOptions},
        find,
        handle::Handle,
        shell::Shells,
    },
};

const RELEASE_WITHIN: Duration = Duration::from_secs(10);
const RENEWALS_IN_A_LIFE: u32 = 5;

pub(super) struct Claimed {
    pub(super) name: String,
    pub(super) shells: Shells,
    /// The one that it was made on, even if a later call finds another cluster.
    cluster: Connection,
    claim: Rc<Claim>,
    renewing: AbortOnDropHandle<()>,
}

impl Claimed {
    /// `life` is how long it would outlast a killed server. It needs a `LocalSet`.
    pub(super) async fn create(
        cluster: &Connection,
        options: ClaimOptions,
        wait: Duration,
        life: Duration,
        cancelled: &CancellationToken,
    ) -> Result<(Self, Handle)> {
        let claim = Rc::new(Claim::new(&cluster.within(wait), options));
        let making = async {
            let sandbox = claim.acquire().await?;
            claim.keep_for(Some(life)).await.map(|()| sandbox)
        };
        let sandbox = match cancelled.run_until_cancelled(making).await.context("cancelled").flatten() {
            Ok(sandbox) => sandbox,
            Err(error) => {
                // One that cannot be released expires.
                let _ = claim.release().await;
                return Err(error);
            }
        };
        let renewing = AbortOnDropHandle::new(spawn_local(renew(claim.clone(), life)));
        let claimed = Self { name: claim.name(), shells: Shells::default(), cluster: cluster.clone(), claim, renewing };
        Ok((claimed, sandbox))
    }

    fn id(&self) -> Id {
        api::CLAIM.at(PROFILE_NAMESPACE, &self.name)
    }

    /// It has neither expired nor been deleted.
    pub(super) async fn exists(&self) -> Result<bool> {
        Ok(self.cluster.afresh().get_as::<SandboxClaim>(&self.id()).await?.is_some())
    }

    pub(super) async fn find(&self) -> Result<Handle> {
        Ok(find::named(&self.cluster.afresh(), &self.name).await?.handle)
    }

    /// Until the next renewal.
    pub(super) async fn extend(&self, life: Duration) -> Result<()> {
        self.claim.keep_for(Some(life)).await
    }

    pub(super) async fn delete(&self) -> Result<()> {
        self.renewing.abort();
        delete_own(&self.cluster.within(RELEASE_WITHIN), &self.id()).await
    }
}

async fn renew(claim: Rc<Claim>, life: Duration) {
    loop {
        sleep(life / RENEWALS_IN_A_LIFE).await;
        // If all tries in its life fail, the client's next call says so.
        let _ = claim.keep_for(Some(life)).await;
    }
}
