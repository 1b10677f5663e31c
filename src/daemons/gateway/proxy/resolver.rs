//! The DNS of a local node's sandboxes. An allowed name gets a made-up address, which the firewall turns to the gateway.
//! So no query leaves the machine, and a connection is judged by its name, as one through the proxy is.

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv4Addr},
    sync::Mutex,
};

use sha2::{Digest, Sha256};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};

use super::{
    directory::{Directory, SandboxPod},
    limits::locked,
};
use crate::daemons::gateway::{addresses::MADE_UP, destination::Host};

/// With a wildcard, a sandbox can ask for any number.
const NAMES_OF_A_SANDBOX: usize = 1024;
/// A gateway that has started again knows an address only once its name is asked for again.
const TTL_SECONDS: u32 = 1;

/// The names that each sandbox has asked for, the latest first, by the UID of its pod.
#[derive(Default)]
pub(super) struct Names(Mutex<HashMap<String, VecDeque<(Ipv4Addr, Host)>>>);

pub(super) struct Answer {
    pub(super) packet: Vec<u8>,
    /// The name whose address was asked for, if the sandbox may not reach it.
    pub(super) refused: Option<Host>,
}

/// By a hash, so that an address which a program has kept never comes to mean another name.
fn address_of(name: &Host) -> Ipv4Addr {
    let hash = Sha256::digest(name.bare());
    MADE_UP.network() | (Ipv4Addr::new(hash[0], hash[1], hash[2], hash[3]) & MADE_UP.hostmask())
}

impl Names {
    /// What a sandbox means by an address that it connects to.
    pub(super) fn host_at(&self, pod: &SandboxPod, address: Ipv4Addr) -> Host {
        let all = locked(&self.0);
        let known = all.get(&pod.uid).into_iter().flatten().find(|(given, _)| *given == address);
        known.map_or(Host::Address(IpAddr::V4(address)), |(_, name)| name.clone())
    }

    /// `None` for what is no query.
    pub(super) fn answer(&self, query: &[u8], pod: &SandboxPod, directory: &Directory) -> Option<Answer> {
        let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let [question] = &query.questions[..] else { return None };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(
            PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE,
        );
        reply.questions.push(question.clone());

        let name = Host::parse(&question.qname.to_string()).filter(|host| matches!(host, Host::Name(_)));
        let is_allowed = name.as_ref().is_some_and(|name| directory.rules_of(pod).has_a_port_of(name));
        // An allowed name has no record of any other type.
        let wanted = name.filter(|_| question.qtype == QTYPE::TYPE(TYPE::A));
        if !is_allowed {
            *reply.rcode_mut() = RCODE::NameError;
            return Some(Answer { packet: reply.build_bytes_vec_compressed().ok()?, refused: wanted });
        }
        if let Some(name) = wanted {
            let address = RData::A(self.remember(name, pod, directory).into());
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, address));
        }
        Some(Answer { packet: reply.build_bytes_vec_compressed().ok()?, refused: None })
    }

    fn remember(&self, name: Host, pod: &SandboxPod, directory: &Directory) -> Ipv4Addr {
        let mut all = locked(&self.0);
        if !all.contains_key(&pod.uid) {
            all.retain(|uid, _| directory.pods.iter().flat_map(HashMap::values).any(|pod| pod.uid == *uid));
        }
        let address = address_of(&name);
        let names = all.entry(pod.uid.clone()).or_default();
        names.retain(|(given, _)| *given != address);
        names.push_front((address, name));
        names.truncate(NAMES_OF_A_SANDBOX);
        address
    }
}
