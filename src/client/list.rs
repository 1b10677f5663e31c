//! The sandboxes in use.

use anyhow::Result;
use serde::Serialize;

use super::{
    SandboxPod,
    loss::{self, Loss},
};
use crate::{
    api::{self, PROFILE_NAMESPACE, keys},
    apply::{Connection, Source},
    finding::Reason,
    object::{Object, controller_of, kinds},
    ownership::{US, judge},
};

#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub pool: String,
    pub sandbox: String,
    pub state: String,
    pub owner: Option<String>,
    pub created: Option<String>,
    pub expires: Option<String>,
}

impl Listed {
    fn of(claim: &Object) -> Self {
        let reason = claim.condition("Ready").and_then(|ready| ready["reason"].as_str()).unwrap_or("Pending");
        let verdict = judge(claim);
        Self {
            name: claim.id.name.clone(),
            pool: claim.text("/spec/warmPoolRef/name").into(),
            sandbox: claim.text("/status/sandbox/name").into(),
            state: if claim.is("Ready") { "Ready" } else { reason }.into(),
            owner: verdict.title().map(|_| US.into()).or(verdict.owner().map(|owner| owner.name.clone())),
            created: claim.meta.creation_timestamp.as_ref().map(|time| time.0.to_string()),
            expires: claim.at("/spec/lifecycle/shutdownTime").as_str().map(Into::into),
        }
    }
}

#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) sandboxes: Vec<Listed>,
    /// A sentence for each that has lost files.
    pub(crate) losses: Vec<String>,
}

pub async fn list(cluster: &Connection) -> Result<Vec<Listed>> {
    Ok(list_with_losses(cluster).await?.sandboxes)
}

pub(crate) async fn list_with_losses(cluster: &Connection) -> Result<Listing> {
    let claims = cluster.list_if_defined(&Source::within(&api::CLAIM, PROFILE_NAMESPACE)).await?;
    let source = Source { labels: keys::NAME_HASH.into(), ..Source::within(&kinds::POD, PROFILE_NAMESPACE) };
    let pods = match cluster.list_whole(&source).await {
        Ok(pods) => Vec::from_iter(pods.into_iter().map(SandboxPod)),
        Err(error) if Reason::of(&error) == Reason::Forbidden => {
            let losses = vec![format!("lost files are not shown: {error}")];
            return Ok(Listing { sandboxes: claims.iter().map(Listed::of).collect(), losses });
        }
        Err(error) => return Err(error),
    };
    let mut listing = Listing::default();
    for claim in &claims {
        let mut listed = Listed::of(claim);
        let pod = pods.iter().find(|pod| controller_of(&pod.0.meta).is_some_and(|owner| owner.name == listed.sandbox));
        match loss::of(claim, pod) {
            Some(Loss::All(message)) => {
                listed.state = "FilesGone".into();
                listing.losses.push(message);
            }
            Some(Loss::Part(message)) => listing.losses.push(message),
            None => {}
        }
        listing.sandboxes.push(listed);
    }
    Ok(listing)
}
