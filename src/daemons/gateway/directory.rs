//! Who is at which address, and what each pool may reach. A sandbox has no right to change either.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use super::{
    endpoint::ModelEndpoint,
    rules::{Rules, SandboxRules},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub(crate) pod: String,
    pub(crate) uid: String,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) pool: String,
    pub(crate) is_from_file: bool,
    /// The names of its pool's NetworkPolicy and Secret.
    pub(crate) policy: String,
    pub(crate) secret: String,
    /// Its pool's, when it was made. A pod of version 0.2 has no record of them.
    pub(crate) first_rules: Option<Arc<Rules>>,
}

/// What a pool's NetworkPolicy states.
#[derive(PartialEq)]
pub(crate) struct PoolRules {
    pub(crate) now: Arc<Rules>,
    /// For the pods that have no record of their own.
    pub(crate) first: Arc<Rules>,
}

/// Each map is by the name of the object that it is read from, and is `None` until that kind has been listed.
#[derive(Default)]
pub(crate) struct Directory {
    pub(crate) members: Option<HashMap<String, Member>>,
    pub(crate) rules: Option<HashMap<String, PoolRules>>,
    pub(crate) endpoints: Option<HashMap<String, Arc<ModelEndpoint>>>,
}

impl Directory {
    pub(super) fn is_complete(&self) -> bool {
        self.members.is_some() && self.rules.is_some() && self.endpoints.is_some()
    }

    /// `None` also while two pods are said to have the address.
    pub(super) fn member_at(&self, address: IpAddr) -> Option<&Member> {
        let mut there = self.members.as_ref()?.values().filter(|member| member.addresses.contains(&address));
        there.next().filter(|_| there.next().is_none())
    }

    /// Nothing is allowed to a pod that has gone or changed.
    pub(super) fn rules_of(&self, member: &Member) -> SandboxRules {
        let is_current = self.members.as_ref().is_some_and(|members| members.get(&member.pod) == Some(member));
        let of_pool = self.rules.as_ref().and_then(|rules| rules.get(&member.policy));
        let Some(PoolRules { now, first }) = of_pool.filter(|_| is_current) else { return SandboxRules::default() };
        SandboxRules { now: now.clone(), at_start: member.first_rules.as_ref().unwrap_or(first).clone() }
    }

    /// A sandbox's prompts go only to the endpoint that it was made for, and never with another project's key.
    pub(super) fn endpoint_of(&self, member: &Member) -> Result<Arc<ModelEndpoint>, String> {
        let SandboxRules { now, at_start } = self.rules_of(member);
        let pool = &member.pool;
        let endpoint = self.endpoints.as_ref().and_then(|endpoints| endpoints.get(&member.secret));
        let Some(endpoint) = endpoint.filter(|_| now.model.is_some()) else {
            let way =
                if member.is_from_file { "add `model` to it" } else { "`k3d-gpu sandbox up --remote` gives it one" };
            return Err(format!("pool {pool} has no model; {way}"));
        };
        let is_the_same = match &at_start.model_id {
            Some(id) => *id == endpoint.id(),
            None => at_start.model == now.model,
        };
        if !is_the_same {
            return Err(format!("pool {pool} got its present model after this sandbox was made; claim a new one"));
        }
        Ok(endpoint.clone())
    }
}
