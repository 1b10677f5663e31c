//! Who is at which address, and what each pool may reach. A sandbox has no right to change either.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use super::{endpoint::ModelEndpoint, rules::Rules};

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
}

/// Each map is by the name of the object that it is read from, and is `None` until that kind has been listed.
#[derive(Default)]
pub(crate) struct Directory {
    pub(crate) members: Option<HashMap<String, Member>>,
    pub(crate) rules: Option<HashMap<String, Arc<Rules>>>,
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
    pub(super) fn rules_of(&self, member: &Member) -> Arc<Rules> {
        let is_current = self.members.as_ref().is_some_and(|members| members.get(&member.pod) == Some(member));
        let rules = self.rules.as_ref().and_then(|rules| rules.get(&member.policy));
        rules.filter(|_| is_current).cloned().unwrap_or_default()
    }

    pub(super) fn endpoint_of(&self, member: &Member) -> Option<Arc<ModelEndpoint>> {
        self.rules_of(member).model.as_ref()?;
        self.endpoints.as_ref()?.get(&member.secret).cloned()
    }
}
