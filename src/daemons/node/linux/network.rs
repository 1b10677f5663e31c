//! The cluster's network: no route out, and a firewall under which a sandbox can only answer, and call the gateway.
//! Only the node and the clients of the profile's NetworkPolicy can call a sandbox of a pool.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::containerd;
use crate::{
    api,
    api::{GATEWAY_PORT, RUNTIME_PORT, keys},
    daemons::{
        gateway::{addresses::MADE_UP, entry::Entry, rules::Rules},
        node::{
            folder::connect_inside,
            layout::{
                API_PORT, API_SERVICE_ADDRESS, CNI_CONFIGURATION, CNI_PLUGINS, DNS_PORT, INSIDE, NODE_ADDRESS,
                POD_RANGE, PULL_PORT, PULLING_GROUP, REDIRECTED_PULL_PORT, SERVICE_RANGE, TCP_PORT,
            },
        },
    },
    k8s::{Meta, PodExt, Typed, items, kinds, text},
    sys::{programs, progress::say, variables::variable},
};

const ADDRESSES: &str = "/run/cni/addresses";
// The firewall knows a pod by the group of its link, which it cannot forge as it could an address.
const ORDINARY: &str = "0";
/// It can only answer, and call the gateway.
pub(crate) const SANDBOX: &str = "7";
/// A sandbox of k3d-gpu's pools, which only the node and clients may call.
const POOL_SANDBOX: &str = "8";
/// A caller that the profile's NetworkPolicy names.
const CLIENT: &str = "9";
const CLIENT_LABEL: &str = "k3d-gpu.io/sandbox-client";
/// The name of the link of each pod that is no sandbox, in a file named by the pod's UID.
const LINK_NAMES: &str = "/run/cni/links";
/// A sandbox's elements of the firewall's set `listed`, in a file named by its pod's UID.
const LISTED: &str = "/run/cni/listed";

pub(super) fn set_up() -> Result<()> {
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    let links = format!(
        "link set lo up\naddress add {NODE_ADDRESS}/32 dev lo\nroute add {SERVICE_RANGE} dev lo src {NODE_ADDRESS}\n"
    );
    fs::write("/run/links", links)?;
    programs::output(programs::command("ip")?.args(["-batch", "/run/links"]))?;
    // The API's Service has a rule here too, so that a first pod need not wait for kube-proxy.
    let rules = format!(
        "table inet k3d-gpu {{
           chain refuse {{ meta l4proto tcp reject with tcp reset; reject; }}
           chain sandbox {{ ct state established,related ct direction reply accept; jump refuse; }}
           set askers {{ type ipv4_addr; flags dynamic, timeout; timeout 1m; }}
           chain input {{
             type filter hook input priority -10
             iif != lo tcp dport {{ {PULL_PORT}, {REDIRECTED_PULL_PORT} }} reject
             ip daddr {NODE_ADDRESS} tcp dport {GATEWAY_PORT} accept
             iifgroup {POOL_SANDBOX} ct status dnat tcp dport {TCP_PORT} accept
             udp dport {DNS_PORT} update @askers {{ ip saddr limit rate over 500/second burst 2000 packets }} drop
             iifgroup {POOL_SANDBOX} ip daddr {NODE_ADDRESS} udp dport {DNS_PORT} accept
             iifgroup {{ {SANDBOX}, {POOL_SANDBOX} }} jump sandbox
           }}
           chain forward {{
             type filter hook forward priority -10
             iifgroup {{ {SANDBOX}, {POOL_SANDBOX} }} jump sandbox
             iifgroup {CLIENT} tcp dport {RUNTIME_PORT} accept
             oifgroup {POOL_SANDBOX} jump refuse
           }}
         }}
         table ip k3d-gpu {{
           chain api {{ type nat hook prerouting priority -110; ip daddr {API_SERVICE_ADDRESS} tcp dport 443 dnat to {NODE_ADDRESS}:{API_PORT}; }}
           set listed {{ type ifname . ipv4_addr . inet_service; }}
           chain to_gateway {{
             type nat hook prerouting priority -109
             iifgroup {POOL_SANDBOX} ip daddr {MADE_UP} meta l4proto tcp dnat to {NODE_ADDRESS}:{TCP_PORT}
             ip daddr != {{ {POD_RANGE}, {SERVICE_RANGE} }} iifname . ip daddr . tcp dport @listed dnat to {NODE_ADDRESS}:{TCP_PORT}
           }}
           chain pulls {{ type nat hook output priority -110; }}
         }}\n"
    );
    fs::write("/run/firewall", rules)?;
    programs::output(programs::command("nft")?.args(["-f", "/run/firewall"]))?;

    let installed = programs::cni_plugins().context("the CNI plugins are not installed")?;
    [CNI_PLUGINS, CNI_CONFIGURATION].iter().try_for_each(fs::create_dir_all)?;
    for plugin in ["ptp", "host-local", "loopback"] {
        std::os::unix::fs::symlink(installed.join(plugin), Path::new(CNI_PLUGINS).join(plugin))?;
    }
    let ours = Path::new(CNI_PLUGINS).join("k3d-gpu");
    containerd::write_script(ours, "[ \"$CNI_COMMAND\" != ADD ] || exec /proc/1/exe local cni\n")?;
    // After a restart the API shows each pod's old address for a moment. The gateway goes by those, so the count goes on
    // from where it was.
    fs::create_dir_all(format!("{ADDRESSES}/k3d-gpu"))?;
    std::os::unix::fs::symlink(format!("{INSIDE}/last-address"), format!("{ADDRESSES}/k3d-gpu/last_reserved_ip.0"))?;
    let addresses =
        json!({"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": ADDRESSES});
    let list = json!({"cniVersion": "1.0.0", "name": "k3d-gpu", "plugins": [{"type": "ptp", "ipam": addresses}, {"type": "k3d-gpu"}]});
    Ok(fs::write(Path::new(CNI_CONFIGURATION).join("10-k3d-gpu.conflist"), list.to_string())?)
}

/// While the cluster is online, a registry on the loopback is the machine's. containerd's children also call the API.
pub(super) fn redirect_pulls(online: bool) -> Result<()> {
    let mut commands = "flush chain ip k3d-gpu pulls".to_owned();
    if online {
        commands += &format!(
            "; add rule ip k3d-gpu pulls meta skgid {PULLING_GROUP} ip daddr 127.0.0.0/8 \
             tcp dport != {{ {API_PORT}, {PULL_PORT} }} dnat to 127.0.0.1:{REDIRECTED_PULL_PORT}"
        );
    }
    programs::output(programs::command("nft")?.arg(commands)).map(drop)
}

/// A chained CNI plugin: tells the firewall of a pod's link before any of its containers starts.
/// If it fails, the pod does not start. It is run only for the command ADD.
pub(crate) async fn run_cni_plugin() -> Result<Value> {
    let mut request: Value = serde_json::from_reader(std::io::stdin())?;
    let arguments = variable("CNI_ARGS").unwrap_or_default();
    let argument = |key| arguments.split(';').find_map(|pair| pair.strip_prefix(key)).context("CNI_ARGS names no pod");
    let pod = kinds::POD.at(argument("K8S_POD_NAMESPACE=")?, argument("K8S_POD_NAME=")?);
    let pod = connect_inside()?.get_as::<Pod>(&pod).await?.context("the pod is gone")?;
    let on_node = items(&request["prevResult"]["interfaces"]).iter().find(|link| text(&link["sandbox"]).is_empty());
    let link = text(&on_node.context("the pod has no link to the node")?["name"]);
    add_link(&pod.metadata, link)?;
    turn_listed_addresses(&pod, link)?;
    Ok(request["prevResult"].take())
}

fn group_of(pod: &ObjectMeta) -> &'static str {
    let is_router =
        pod.namespace.as_deref() == Some(api::SYSTEM_NAMESPACE) && pod.label("app") == Some("sandbox-router");
    if pod.label(keys::POOL).is_some() || pod.label(keys::SHARES_POLICY).is_some() {
        POOL_SANDBOX
    } else if api::SANDBOX.controls(pod) || pod.label(keys::NAME_HASH).is_some() {
        SANDBOX
    } else if is_router || pod.label(CLIENT_LABEL) == Some("true") {
        CLIENT
    } else {
        ORDINARY
    }
}

fn set_group(link: &str, group: &str) -> Result<()> {
    programs::output(programs::command("ip")?.args(["link", "set", "dev", link, "group", group])).map(drop)
}

/// For a pod that starts. A sandbox stays one, whatever becomes of its labels.
fn add_link(pod: &ObjectMeta, link: &str) -> Result<()> {
    let group = group_of(pod);
    if [ORDINARY, CLIENT].contains(&group) {
        fs::create_dir_all(LINK_NAMES)?;
        fs::write(Path::new(LINK_NAMES).join(pod.uid()), link)?;
    }
    if group == ORDINARY { Ok(()) } else { set_group(link, group) }
}

/// Only those that its pool lists are turned to the gateway, so that `connect` still fails for any other address.
fn turn_listed_addresses(pod: &Pod, link: &str) -> Result<()> {
    let rules = Rules::of_pod(pod).filter(|_| group_of(&pod.metadata) == POOL_SANDBOX).unwrap_or_default();
    let sockets = rules.allow.iter().flat_map(Entry::ipv4_sockets);
    let elements =
        BTreeSet::from_iter(sockets.map(|socket| format!("\"{link}\" . {} . {}", socket.ip(), socket.port())));
    if elements.is_empty() {
        return Ok(());
    }
    let elements = Vec::from_iter(elements).join(", ");
    fs::create_dir_all(LISTED)?;
    fs::write(Path::new(LISTED).join(pod.metadata.uid()), &elements)?;
    change_listed("add", &elements)
}

fn change_listed(verb: &str, elements: &str) -> Result<()> {
    programs::output(programs::command("nft")?.arg(format!("{verb} element ip k3d-gpu listed {{ {elements} }}")))
        .map(drop)
}

/// Another pod is a client for as long as it has the label.
pub(super) fn follow_labels(pod: &Pod) {
    if !pod.has_ended()
        && let Ok(link) = fs::read_to_string(Path::new(LINK_NAMES).join(pod.metadata.uid()))
        && let Err(error) = set_group(&link, group_of(&pod.metadata))
    {
        say(format!("cannot update the firewall for the labels of {}: {error:#}", pod.id()));
    }
}

pub(super) fn forget_link(pod: &ObjectMeta) {
    // A sandbox has no such file.
    let _ = fs::remove_file(Path::new(LINK_NAMES).join(pod.uid()));
    let listed = Path::new(LISTED).join(pod.uid());
    if let Ok(elements) = fs::read_to_string(&listed) {
        // What stays matches nothing, as its link is gone.
        let _ = (change_listed("delete", &elements), fs::remove_file(listed));
    }
}
