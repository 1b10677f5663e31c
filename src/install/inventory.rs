//! All that `down` could destroy along with what it deletes.

use anyhow::Result;
use futures::StreamExt;

use super::{Install, crd};
use crate::{
    api::{self, PROFILE_NAMESPACE, SYSTEM_NAMESPACE},
    apply::{Connection, Detail, Source, deletable_kinds},
    finding::Finding,
    object::{Kind, Meta, kinds},
    ownership::{Installation, Resident},
};

#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub residents: Vec<Resident>,
    /// The kinds that `residents` holds in full.
    pub listed: Vec<Kind>,
    pub failures: Vec<Finding>,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The sandbox objects in the profile's namespace, and in all others.
    pub beside_profile: Contents,
    pub elsewhere: Contents,
    /// The objects of other kinds in the two namespaces.
    pub profile_namespace: Contents,
    pub system_namespace: Contents,
    /// What discovery could not tell.
    pub undiscovered: Vec<String>,
}

pub async fn take(install: &Install) -> Result<(Installation, Inventory)> {
    let ids = [install.manifest.ids(), install.profile.ids()].concat();
    let mut live = install.observe(&ids, Detail::Whole).await?;
    loop {
        let inventory = list(&install.cluster, &live).await;
        if inventory.beside_profile.failures.is_empty() && inventory.elsewhere.failures.is_empty() {
            return Ok((live, inventory));
        }
        // Another run may have deleted a CRD since we read it.
        let listed = sandbox_kinds(&live).len();
        let now = install.observe(&ids, Detail::Whole).await?;
        if sandbox_kinds(&now).len() >= listed {
            return Ok((live, inventory));
        }
        live = now;
    }
}

/// A CRD that is terminating takes its objects along whatever we do.
fn sandbox_kinds(live: &Installation) -> Vec<Kind> {
    let kind = |kind: Kind| {
        let crd = live.object(&api::crd_id(&kind)).filter(|crd| !crd.meta.terminating())?;
        Some(Kind { version: crd::listing_version(crd).to_owned().into(), ..kind })
    };
    api::KINDS.into_iter().filter_map(kind).collect()
}

async fn list(cluster: &Connection, live: &Installation) -> Inventory {
    let sandbox_kinds = sandbox_kinds(live);
    let beside = sandbox_kinds.iter().map(|kind| Source::within(kind, PROFILE_NAMESPACE));
    let elsewhere = sandbox_kinds
        .iter()
        .map(|kind| Source { fields: format!("metadata.namespace!={PROFILE_NAMESPACE}"), ..Source::all(kind) });
    let namespaces = async {
        let ours = |name| live.title(&kinds::NAMESPACE.named(name)).is_some();
        let (mut all, undiscovered) = if ours(PROFILE_NAMESPACE) || ours(SYSTEM_NAMESPACE) {
            deletable_kinds(cluster).await
        } else {
            Default::default()
        };
        all.retain(|kind| !kinds::EVENTS.contains(kind) && !api::KINDS.contains(kind));
        // Only a namespace that we might delete needs to be read in full.
        let sources = |name, least: &[Kind]| {
            let more = all.iter().filter(|kind| ours(name) && !least.contains(kind));
            let exists = live.object(&kinds::NAMESPACE.named(name)).is_some();
            Vec::from_iter(least.iter().chain(more).filter(|_| exists).map(|kind| Source::within(kind, name)))
        };
        let below_claims = [kinds::POD, kinds::VOLUME_CLAIM];
        let profile = contents(cluster, sources(PROFILE_NAMESPACE, &below_claims), Detail::Metadata);
        (
            tokio::join!(profile, contents(cluster, sources(SYSTEM_NAMESPACE, &kinds::WORKLOADS), Detail::Metadata)),
            undiscovered,
        )
    };
    let (beside_profile, elsewhere, ((profile_namespace, system_namespace), undiscovered)) = tokio::join!(
        contents(cluster, beside.collect(), Detail::Whole),
        contents(cluster, elsewhere.collect(), Detail::Metadata),
        namespaces
    );
    Inventory { beside_profile, elsewhere, profile_namespace, system_namespace, undiscovered }
}

async fn contents(cluster: &Connection, sources: Vec<Source>, detail: Detail) -> Contents {
    let list =
        async |source: Source| (cluster.list(&source, detail, |object| Some(Resident::new(object))).await, source.kind);
    let (mut lists, mut contents) = (futures::stream::iter(sources).map(list).buffered(16), Contents::default());
    while let Some((outcome, kind)) = lists.next().await {
        match outcome {
            Ok(residents) => {
                contents.residents.extend(residents);
                contents.listed.push(kind);
            }
            Err(error) => contents.failures.push(error.into()),
        }
    }
    contents
}
