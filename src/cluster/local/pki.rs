//! The cluster's certificates and kubeconfigs. The authorities' keys are never stored.

use std::fs;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use serde_json::json;

use crate::{
    daemons::node::{
        folder::Folder,
        layout::{API_PORT, API_SERVICE_ADDRESS, NODE_ADDRESS, SERVICES_KUBECONFIG, SERVICES_USER},
    },
    k8s::yaml,
    sys::state::{make_private_folder, write_private},
};

const ADMINISTRATORS: &str = "system:masters";

pub(super) fn prepare(folder: &Folder, context: &str, port: u16) -> Result<()> {
    // Written last, so it shows that the rest is whole.
    if !folder.join(SERVICES_KUBECONFIG).exists() {
        issue(folder)?;
        write_private(&folder.join(SERVICES_KUBECONFIG), kubeconfig(folder, "services", context, API_PORT)?)?;
    }
    write_private(&folder.kubeconfig(), kubeconfig(folder, "admin", context, port)?)
}

fn key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn subject(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| (*host).to_owned())))?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn issue(folder: &Folder) -> Result<()> {
    make_private_folder(&folder.join("pki"))?;
    let save = |file: &str, pem: String| write_private(&folder.join("pki").join(file), pem);
    let authority = |file: &str| {
        let mut params = subject(&format!("k3d-gpu {file}"), &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(params, key()?)?;
        save(&format!("{file}.crt"), authority.pem()).map(|()| authority)
    };
    // etcd has an authority of its own, so that no client of the API can read the store.
    let cluster = authority("ca")?;
    let etcd = authority("etcd-ca")?;
    let served = [
        "127.0.0.1",
        "0.0.0.0",
        "localhost",
        NODE_ADDRESS,
        API_SERVICE_ADDRESS,
        "kubernetes",
        "kubernetes.default.svc",
    ];
    for (file, name, hosts, authority) in [
        ("server", "k3d-gpu-server", &served[..], &cluster),
        ("etcd", "etcd", &["127.0.0.1"], &etcd),
        ("services", SERVICES_USER, &[], &cluster),
        ("admin", "admin", &[], &cluster),
    ] {
        let mut params = subject(name, hosts)?;
        let key = key()?;
        params.use_authority_key_identifier_extension = true;
        if file != "server" {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        }
        if hosts.is_empty() {
            params.distinguished_name.push(DnType::OrganizationName, ADMINISTRATORS);
        } else {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        save(&format!("{file}.crt"), params.signed_by(&key, authority)?.pem())?;
        save(&format!("{file}.key"), key.serialize_pem())?;
    }
    let tokens = key()?;
    save("tokens.key", tokens.serialize_pem())?;
    save("tokens.pub", tokens.public_key_pem())
}

fn kubeconfig(folder: &Folder, user: &str, context: &str, port: u16) -> Result<String> {
    let data = |file: String| fs::read(folder.join("pki").join(file)).map(|pem| BASE64_STANDARD.encode(pem));
    let login = json!({"client-certificate-data": data(format!("{user}.crt"))?, "client-key-data": data(format!("{user}.key"))?});
    let server =
        json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": data("ca.crt".into())?});
    let user = format!("{user}@{context}");
    yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "clusters": [{"name": context, "cluster": server}],
        "users": [{"name": user, "user": login}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": user}}],
    }))
}
