//! Remote mode: sandboxes reach one model endpoint and nothing else.

use std::{collections::BTreeSet, fmt, net::IpAddr, path::Path};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use url::{Host, Url};

use super::{
    network,
    template::{CONTAINER, POD_SPEC, append, merge_at, set_variable},
};
use crate::{
    api::{self, PROFILE_NAMESPACE, SandboxTemplate},
    config::variables,
    gateway::{
        endpoint::{KEY, MODEL, ModelEndpoint, URL},
        rules::Rules,
    },
    id::Id,
    k8s::{kinds, meta::Meta, object::Object, yaml},
};

const VARIABLES: [&str; 3] = [URL, KEY, MODEL];
const HOST: &str = "k3d-gpu.io/remote-host";
const ADDRESSES: &str = "k3d-gpu.io/remote-addrs";
const GATEWAY: &str = "k3d-gpu.io/remote-gateway";
pub(crate) const OFFLINE: &str = "an offline cluster has no route out, so sandboxes cannot reach the endpoint";
const REVISION: &str = "k3d-gpu.io/revision";

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: String,
    pub port: u16,
    /// None where sandboxes reach it through a gateway.
    pub addresses: BTreeSet<IpAddr>,
    gateway: Option<IpAddr>,
    /// Counts the Secret's changes, so that a new key replaces the warm sandboxes; a hash would help to guess it.
    pub revision: u32,
    /// The Secret's data, unless the one in the cluster is to stay.
    data: Option<Value>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

pub(crate) fn secret_id() -> Id {
    kinds::SECRET.at(PROFILE_NAMESPACE, api::REMOTE_SECRET)
}

pub(crate) fn listed(addresses: &BTreeSet<IpAddr>) -> String {
    Vec::from_iter(addresses.iter().map(ToString::to_string)).join(",")
}

fn parse_addresses(list: &str) -> Option<BTreeSet<IpAddr>> {
    let addresses: Option<BTreeSet<_>> =
        list.split([',', ' ']).filter(|it| !it.is_empty()).map(|it| it.parse().ok()).collect();
    addresses.filter(|addresses| !addresses.is_empty())
}

/// Such an address is on the cluster's or the user's own network, which sandboxes are kept from.
fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [0 | 127 | 224.., ..] | [100, 64..128, ..])
        }
        IpAddr::V6(v6) => {
            v6.is_loopback()
                || v6.is_unspecified()
                || v6.is_multicast()
                || v6.is_unique_local()
                || v6.is_unicast_link_local()
        }
    }
}

pub(crate) async fn resolve(host: &str) -> Result<BTreeSet<IpAddr>> {
    if let Some(list) = variables::REMOTE_ADDRESSES.get() {
        return parse_addresses(&list).context("K3D_GPU_REMOTE_ADDRS must be IP addresses with commas between them");
    }
    let found = tokio::net::lookup_host((host, 0)).await;
    let found = found.with_context(|| {
        format!("cannot look up {host}; correct the URL, or give its addresses in K3D_GPU_REMOTE_ADDRS")
    })?;
    Ok(found.map(|socket| socket.ip()).collect())
}

fn allowed_port(template: &Object) -> Option<u16> {
    let rules = template.read::<SandboxTemplate>().ok()?.spec.network_policy?.egress?;
    match rules.first()?.read().ok()?.ports?.first()?.port {
        Some(IntOrString::Int(port)) => port.try_into().ok(),
        _ => None,
    }
}

impl Endpoint {
    /// With its addresses, which must be public.
    pub(crate) async fn located(self) -> Result<Self> {
        let host = &self.host;
        let addresses = resolve(host).await?;
        if let Some(address) = addresses.iter().find(|address| is_private(**address)) {
            bail!("{host} is at {address}, a private address, which sandboxes may not reach; use a public endpoint");
        }
        Ok(Self { addresses, ..self })
    }

    /// The key then stays out of the sandboxes, and the gateway looks the host up.
    pub(crate) fn through(self, gateway: IpAddr) -> Self {
        Self { gateway: Some(gateway), addresses: BTreeSet::new(), ..self }
    }

    pub(crate) fn is_through_gateway(&self) -> bool {
        self.gateway.is_some()
    }

    /// What the gateway demands of the settings.
    pub(crate) fn check_for_gateway(&self) -> Result<()> {
        let is_usable = self.data.as_ref().is_none_or(|data| ModelEndpoint::of_secret(data).is_some());
        ensure!(is_usable, "the endpoint's host is no valid name, or its key is not one line of ASCII; check both");
        Ok(())
    }

    /// Still to be `located`, or led `through` a gateway.
    pub(crate) fn stated(url: Option<String>, model: Option<String>, key_file: Option<&Path>) -> Result<Self> {
        let url = url.or_else(|| variables::REMOTE_URLS.into_iter().find_map(|variable| variable.get()));
        let url = url.context("--remote needs the endpoint; give its URL after the flag, or in OPENAI_BASE_URL")?;
        let parsed = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let parsed =
            parsed.context("the endpoint is not an http or https URL; write it like https://api.example.com/v1")?;
        ensure!(
            parsed.username().is_empty() && parsed.password().is_none(),
            "the endpoint's URL holds a login; put the key in OPENAI_API_KEY"
        );
        let key = match key_file {
            Some(file) => {
                let key = yaml::read_text(file)?;
                let mode = std::os::unix::fs::MetadataExt::mode(&file.metadata()?);
                ensure!(mode & 0o077 == 0, "others can read {0}; run `chmod 600 {0}`", file.display());
                Some(key)
            }
            None => variables::REMOTE_KEY.get(),
        };
        let key = key
            .filter(|key| !key.trim().is_empty())
            .context("--remote needs the key; set OPENAI_API_KEY or give --api-key-file")?;
        let host = match parsed.host().context("the endpoint's URL has no host")? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string().trim_end_matches('.').into(),
        };
        let values = [Some(url), Some(key), model.or_else(|| variables::REMOTE_MODEL.get())];
        let data = VARIABLES
            .into_iter()
            .zip(values)
            .filter_map(|(name, value)| Some((name, BASE64_STANDARD.encode(value?.trim()))))
            .collect();
        let port = parsed.port_or_known_default().unwrap_or(443);
        Ok(Self { host, port, addresses: BTreeSet::new(), gateway: None, revision: 0, data: Some(data) })
    }

    /// The endpoint that a live template is confined to.
    pub(crate) fn of_template(template: &Object) -> Option<Self> {
        let port = allowed_port(template).unwrap_or(443);
        let host = template.meta.annotation(HOST)?;
        if let Some(gateway) = template.meta.annotation(GATEWAY) {
            let port = Rules::of(&template.meta)?.model?.rsplit_once(':')?.1.parse().ok()?;
            let gateway = Some(gateway.parse().ok()?);
            return Some(Self {
                host: host.into(),
                port,
                addresses: BTreeSet::new(),
                gateway,
                revision: 0,
                data: None,
            });
        }
        let host =
            if host.parse::<IpAddr>().is_ok() { host } else { host.strip_suffix(&format!(":{port}")).unwrap_or(host) };
        Some(Self {
            host: host.into(),
            port,
            addresses: parse_addresses(template.meta.annotation(ADDRESSES)?)?,
            gateway: None,
            revision: 0,
            data: None,
        })
    }

    /// Takes its revision from the Secret that the cluster has.
    pub(crate) fn after(mut self, live: Option<&Object>) -> Self {
        let last: u32 = live.and_then(|secret| secret.meta.annotation(REVISION)?.parse().ok()).unwrap_or(0);
        // Admission may have added keys of its own.
        let is_live =
            |data: &Value| live.is_some_and(|it| VARIABLES.iter().all(|name| it.body["data"][name] == data[name]));
        let changes = self.data.as_ref().is_some_and(|data| !is_live(data));
        self.revision = last.wrapping_add(changes.into());
        self
    }

    pub(super) fn secret(&self) -> Option<Object> {
        let mut secret = Object::new(secret_id(), json!({"data": self.data.as_ref()?}));
        secret.meta.set_annotation(REVISION, &self.revision.to_string());
        Some(secret)
    }

    pub(super) fn confine(&self, object: &mut Object) {
        match self.gateway {
            Some(gateway) => self.lead_through(gateway, object),
            None => self.open_addresses(object),
        }
    }

    fn lead_through(&self, gateway: IpAddr, object: &mut Object) {
        let rules = Rules { model: Some(format!("{self:?}")), ..Rules::default() };
        if object.id.kind == kinds::NETWORK_POLICY {
            network::state_rules(object, &rules);
        } else if object.id.kind == api::TEMPLATE {
            network::state_rules(object, &rules);
            object.meta.set_annotation(HOST, &self.host);
            object.meta.set_annotation(GATEWAY, &gateway.to_string());
            network::point_at_gateway(object, gateway, true);
            // A later `up` keeps the Secret, and does not know the model's name.
            let source = json!({"secretKeyRef": {"name": api::REMOTE_SECRET, "key": MODEL, "optional": true}});
            set_variable(object, MODEL, None);
            append(object, CONTAINER, "env", [json!({"name": MODEL, "valueFrom": source})]);
        }
    }

    fn open_addresses(&self, object: &mut Object) {
        let block = |address: &IpAddr| json!({"ipBlock": {"cidr": format!("{address}/{}", if address.is_ipv4() { 32 } else { 128 })}});
        let egress = json!([{"to": Value::from_iter(self.addresses.iter().map(block)), "ports": [{"protocol": "TCP", "port": self.port}]}]);
        if object.id.kind == kinds::NETWORK_POLICY {
            object.merge(&json!({"spec": {"egress": egress}}));
        } else if object.id.kind == api::TEMPLATE {
            object.meta.set_annotation(HOST, &self.host);
            object.meta.set_annotation(ADDRESSES, &listed(&self.addresses));
            object.merge(&json!({"spec": {"networkPolicy": {"egress": egress}}}));
            let aliases =
                Value::from_iter(self.addresses.iter().map(|address| json!({"ip": address, "hostnames": [self.host]})));
            let aliases = self.host.parse::<IpAddr>().is_err().then_some(aliases);
            merge_at(object, POD_SPEC, &json!({"hostAliases": aliases}));
            network::remove_dns(object);
            merge_at(object, CONTAINER, &json!({"envFrom": [{"secretRef": {"name": api::REMOTE_SECRET}}]}));
        }
    }
}

#[test]
fn private_addresses_are_told_from_public_ones() {
    let private = |address: &str| is_private(address.parse().unwrap());
    assert!(
        ["10.0.0.1", "100.64.0.1", "169.254.1.1", "127.0.0.1", "0.0.0.0", "::1", "fd00::1", "::ffff:192.168.0.1"]
            .into_iter()
            .all(private)
    );
    assert!(!["203.0.113.7", "100.128.0.1", "172.32.0.1", "2001:db8::1"].into_iter().any(private));
}
