//! The programs that make up a local cluster, and how each is started.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::{
    api::abilities::{DRIVER, PROCESSES_IN_A_POD},
    daemons::node::layout::{
        API_PORT, CONTAINERD_CONFIGURATION, CONTAINERD_SOCKET, ETCD_PORT, INSIDE, NODE_ADDRESS, POD_RANGE,
        SERVICE_RANGE, SERVICES_KUBECONFIG, SERVICES_USER,
    },
};

/// The API server reads these from etcd each time. A cache takes memory, and wakes every second, even while it is empty.
const SELDOM_USED: &str = "apiservices.apiregistration.k8s.io certificatesigningrequests.certificates.k8s.io
    controllerrevisions.apps cronjobs.batch csidrivers.storage.k8s.io csinodes.storage.k8s.io
    csistoragecapacities.storage.k8s.io daemonsets.apps deviceclasses.resource.k8s.io endpoints
    endpointslices.discovery.k8s.io flowschemas.flowcontrol.apiserver.k8s.io horizontalpodautoscalers.autoscaling
    ingressclasses.networking.k8s.io ingresses.networking.k8s.io ipaddresses.networking.k8s.io jobs.batch
    persistentvolumeclaims persistentvolumes poddisruptionbudgets.policy podtemplates priorityclasses.scheduling.k8s.io
    prioritylevelconfigurations.flowcontrol.apiserver.k8s.io replicationcontrollers resourceclaims.resource.k8s.io
    resourceclaimtemplates.resource.k8s.io resourceslices.resource.k8s.io runtimeclasses.node.k8s.io
    servicecidrs.networking.k8s.io statefulsets.apps storageclasses.storage.k8s.io volumeattachments.storage.k8s.io
    volumeattributesclasses.storage.k8s.io";

/// What must answer before a service starts.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Needs {
    Nothing,
    Etcd,
    Api,
}

/// What a service waits for, and its arguments. Paths are relative to the state folder, which is every service's
/// working directory.
pub(super) fn command_line(name: &str, node: &str) -> (Needs, String) {
    let client = format!("--kubeconfig={INSIDE}/{SERVICES_KUBECONFIG}");
    let unthrottled = "--leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000";
    let etcd = format!("https://127.0.0.1:{ETCD_PORT}");
    let uncached = Vec::from_iter(SELDOM_USED.split_whitespace().map(|resource| format!("{resource}#0"))).join(",");
    match name {
        // With one member, an election only delays the start, and each heartbeat costs an idle cluster CPU. A write is safe
        // once it is in the log, however late its batch reaches the database.
        "etcd" => (
            Needs::Nothing,
            format!(
                "--data-dir=etcd --heartbeat-interval=100 --election-timeout=500 --backend-batch-interval=2s
                 --logger=zap --log-level=warn
                 --listen-client-urls={etcd} --advertise-client-urls={etcd} --client-cert-auth
                 --cert-file=pki/etcd.crt --key-file=pki/etcd.key --trusted-ca-file=pki/etcd-ca.crt
                 --listen-peer-urls=https://127.0.0.1:2380 --peer-client-cert-auth
                 --peer-cert-file=pki/etcd.crt --peer-key-file=pki/etcd.key --peer-trusted-ca-file=pki/etcd-ca.crt"
            ),
        ),
        "containerd" => (Needs::Nothing, format!("--config={CONTAINERD_CONFIGURATION}")),
        // With WatchList, a watch that names no version times out on an etcd before 3.4.31, such as Debian 12's.
        "kube-apiserver" => (
            Needs::Etcd,
            format!(
                "--etcd-servers={etcd} --etcd-cafile=pki/etcd-ca.crt --etcd-certfile=pki/etcd.crt --etcd-keyfile=pki/etcd.key
                 --secure-port={API_PORT} --advertise-address={NODE_ADDRESS} --service-cluster-ip-range={SERVICE_RANGE}
                 --tls-cert-file=pki/server.crt --tls-private-key-file=pki/server.key --client-ca-file=pki/ca.crt
                 --anonymous-auth=false --authorization-mode=RBAC --allow-privileged --feature-gates=WatchList=false
                 --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=pki/tokens.pub
                 --service-account-signing-key-file=pki/tokens.key --kubelet-preferred-address-types=InternalIP
                 --kubelet-certificate-authority=pki/ca.crt --kubelet-client-certificate=pki/services.crt
                 --kubelet-client-key=pki/services.key --disable-admission-plugins=TaintNodesByCondition
                 --audit-policy-file=/run/audit.json --audit-log-path=log/audit.log --audit-log-maxsize=32 --audit-log-maxbackup=1
                 --watch-cache-sizes={uncached}"
            ),
        ),
        "kubelet" => (
            Needs::Api,
            format!("{client} --config=/run/kubelet.json --hostname-override={node} --node-ip={NODE_ADDRESS} --node-labels={DRIVER}=local"),
        ),
        // With one node there is nowhere to move pods to, so nothing should taint it or evict them.
        "kube-controller-manager" => (
            Needs::Api,
            format!(
                "{client} {unthrottled} --controllers=*,-node-lifecycle-controller --root-ca-file=pki/ca.crt
                 --service-account-private-key-file=pki/tokens.key --flex-volume-plugin-dir=/run/volume-plugins"
            ),
        ),
        "kube-scheduler" => (Needs::Api, format!("{client} {unthrottled}")),
        // The zeros keep it from changing machine-wide settings.
        "kube-proxy" => (
            Needs::Api,
            format!(
                "{client} --hostname-override={node} --proxy-mode=iptables --cluster-cidr={POD_RANGE} --oom-score-adj=0
                 --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
            ),
        ),
        own => (Needs::Api, format!("local {own}")),
    }
}

/// The files that the API server and kubelet are started with.
pub(super) fn write_configuration() -> Result<()> {
    let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
        {"level": "None", "users": [SERVICES_USER, "system:apiserver"]},
        {"level": "Metadata"},
    ]});
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
        "tlsCertFile": format!("{INSIDE}/pki/server.crt"),
        "tlsPrivateKeyFile": format!("{INSIDE}/pki/server.key"),
        "authentication": {"anonymous": {"enabled": false}, "x509": {"clientCAFile": format!("{INSIDE}/pki/ca.crt")}},
        "authorization": {"mode": "Webhook"},
        "healthzPort": 0,
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        "failCgroupV1": false,
        // Under cgroup v2 a command that passes the memory limit would take its whole sandbox along.
        "singleProcessOOMKill": true,
        "podPidsLimit": PROCESSES_IN_A_POD,
        "resolvConf": "",
        // Pods get this server in any case, but with none named, kubelet writes an event each time that it looks at one.
        "clusterDNS": ["127.0.0.1"],
        "volumePluginDir": "/run/volume-plugins",
        // An image that is collected cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        // The agent counts each pod's files. kubelet would evict a pod that is past its disk limit, and so delete them.
        "localStorageCapacityIsolation": false,
        "volumeStatsAggPeriod": "-1s",
        "evictionHard": {"memory.available": "100Mi"},
    });
    fs::write("/run/audit.json", audit.to_string())?;
    Ok(fs::write("/run/kubelet.json", kubelet.to_string())?)
}
