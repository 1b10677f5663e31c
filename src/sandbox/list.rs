//! The sandboxes in use.

use anyhow::Result;
use serde::Serialize;

use super::{
    handle::Handle,
    loss::{self, Loss},
};
use crate::{
    api::{self, Conditioned, PROFILE_NAMESPACE, READY, SandboxClaim, keys},
    finding::Reason,
    k8s::{
        connection::Connection,
        kinds,
        meta::{Meta, controller_of, created_at},
        object::Object,
        source::Source,
    },
    ownership::{judge::judge, verdict::US},
};

#[derive(Serialize)]
pub(crate) struct Listed {
    pub name: String,
    pub pool: String,
    pub sandbox: String,
    pub state: String,
    pub owner: Option<String>,
    pub created: Option<String>,
    pub expires: Option<String>,
}

impl Listed {
    fn of(object: &Object) -> Self {
        let verdict = judge(object);
        let mut listed = Self {
            name: object.id.name.clone(),
            pool: String::new(),
            sandbox: String::new(),
            state: "Pending".into(),
            owner: verdict.title().map(|_| US.into()).or(verdict.owner().map(|owner| owner.name.clone())),
            created: created_at(&object.meta).map(|time| time.to_string()),
            expires: None,
        };
        let Ok(claim) = object.read::<SandboxClaim>() else { return listed };
        listed.sandbox = claim.sandbox_name().unwrap_or_default().into();
        listed.expires = claim.shutdown_time().map(|time| time.as_text().into());
        if let Some(ready) = claim.condition(READY) {
            listed.state = if claim.is(READY) { READY.into() } else { ready.reason.clone() };
        }
        listed.pool = claim.spec.warm_pool_ref.name;
        listed
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Row {
    #[serde(flatten)]
    pub(crate) listed: Listed,
    /// Our own command with its user, or else the SDK.
    pub(crate) made_by: Option<String>,
}

impl Row {
    fn of(claim: &Object) -> Self {
        let made_by = claim.meta.annotation(keys::MADE_BY).or(claim.meta.label(keys::CREATED_BY));
        Self { listed: Listed::of(claim), made_by: made_by.map(String::from) }
    }
}

#[derive(Default)]
pub(crate) struct SandboxListing {
    pub(crate) sandboxes: Vec<Row>,
    /// A sentence for each that has lost files.
    pub(crate) losses: Vec<String>,
}

pub(crate) async fn list_with_losses(cluster: &Connection) -> Result<SandboxListing> {
    let claims = cluster.list_if_defined(&Source::within(&api::CLAIM, PROFILE_NAMESPACE)).await?;
    let source = Source { labels: keys::NAME_HASH.into(), ..Source::within(&kinds::POD, PROFILE_NAMESPACE) };
    let pods = match cluster.list_as(&source).await {
        Ok(pods) => Vec::from_iter(pods.into_iter().map(|pod| Handle::new(pod, None))),
        Err(error) if Reason::of(&error) == Reason::Forbidden => {
            let losses = vec![format!("lost files are not shown: {error}")];
            return Ok(SandboxListing { sandboxes: claims.iter().map(Row::of).collect(), losses });
        }
        Err(error) => return Err(error),
    };
    let mut listing = SandboxListing::default();
    for claim in &claims {
        let mut row = Row::of(claim);
        let pod = pods
            .iter()
            .find(|it| controller_of(&it.pod.metadata).is_some_and(|owner| owner.name == row.listed.sandbox));
        match loss::of(&claim.meta, pod) {
            Some(Loss::All(message)) => {
                row.listed.state = "FilesGone".into();
                listing.losses.push(message);
            }
            Some(Loss::Part(message)) => listing.losses.push(message),
            None => {}
        }
        listing.sandboxes.push(row);
    }
    Ok(listing)
}
