//! Reads kubeconfig files as kubectl does, where the kube crate's defaults differ.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{AuthInfo, Cluster, Config, ExecAuthCluster};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    object::{items, text},
    yaml,
};
use crate::sys::{proxy, state::read_text};

const PATHS: [&str; 5] =
    ["/certificate-authority", "/client-certificate", "/client-key", "/tokenFile", "/exec/command"];

/// Several files merged: the first to define a name wins.
#[derive(Default)]
pub(crate) struct Kubeconfig {
    pub(crate) current: Option<String>,
    /// By section (`cluster`, `user`, `context`) and name.
    entries: BTreeMap<(&'static str, String), Value>,
    files: Vec<PathBuf>,
    /// The file that defines each context, where it came from one.
    context_files: BTreeMap<String, PathBuf>,
}

/// A parser's complaint quotes the value that it met, which here may be a credential.
fn without_quotations(complaint: impl ToString) -> anyhow::Error {
    let complaint = complaint.to_string();
    match (complaint.find(['"', '`']), complaint.rfind(['"', '`'])) {
        (Some(first), Some(last)) => anyhow!("{}…{}", &complaint[..first], &complaint[last + 1..]),
        _ => anyhow!(complaint),
    }
}

fn drop_blanks(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null() && field != "");
        fields.values_mut().for_each(drop_blanks);
    }
}

impl Kubeconfig {
    pub(crate) fn read(files: &[PathBuf]) -> Result<Self> {
        let mut merged = Self::default();
        for file in files {
            merged.add(&read_text(file)?, &std::path::absolute(file)?)?;
        }
        Ok(merged)
    }

    pub(crate) fn of_text(content: &str) -> Result<Self> {
        let mut kubeconfig = Self::default();
        kubeconfig.add(content, "the cluster's kubeconfig".as_ref())?;
        Ok(kubeconfig)
    }

    pub(crate) fn add(&mut self, content: &str, file: &Path) -> Result<()> {
        self.files.push(file.into());
        let source = file.display().to_string();
        for document in yaml::documents(content, &source).map_err(without_quotations)? {
            let plausible = document.is_object() && document["kind"].as_str().is_none_or(|kind| kind == "Config");
            ensure!(plausible, "{source} is not a kubeconfig; check that it is the right file");
            let current = document["current-context"].as_str().filter(|name| !name.is_empty());
            self.current = self.current.take().or(current.map(Into::into));
            for section in ["cluster", "user", "context"] {
                for entry in items(&document[format!("{section}s")]) {
                    let mut body = entry[section].as_object().cloned().unwrap_or_default().into();
                    drop_blanks(&mut body);
                    for pointer in PATHS {
                        // A plugin's bare name is looked up on PATH.
                        let is_path = |value: &&mut Value| {
                            value.is_string() && (pointer != "/exec/command" || text(value).contains('/'))
                        };
                        if let Some(path) = body.pointer_mut(pointer).filter(is_path) {
                            *path = file.with_file_name(text(path)).to_string_lossy().into();
                        }
                    }
                    let name = text(&entry["name"]);
                    self.entries.entry((section, name.into())).or_insert(body);
                    if section == "context" && file.is_absolute() {
                        self.context_files.entry(name.into()).or_insert(file.into());
                    }
                }
            }
        }
        Ok(())
    }

    /// `None` if it is merged from several, or was never a file.
    pub(crate) fn only_file(&self) -> Option<&Path> {
        match self.files.as_slice() {
            [file] if file.is_absolute() => Some(file),
            _ => None,
        }
    }

    pub(crate) fn contexts(&self) -> Vec<&str> {
        self.entries.keys().filter(|(section, _)| *section == "context").map(|(_, name)| name.as_str()).collect()
    }

    pub(crate) fn has(&self, context: &str) -> bool {
        self.contexts().contains(&context)
    }

    pub(crate) fn file_of(&self, context: &str) -> Option<&Path> {
        self.context_files.get(context).map(PathBuf::as_path)
    }

    fn entry<T: DeserializeOwned>(&self, section: &'static str, name: &str) -> Result<T> {
        let entry = self
            .entries
            .get(&(section, name.into()))
            .with_context(|| format!("there is no {section} named {name:?}"))?;
        T::deserialize(entry).map_err(without_quotations).with_context(|| format!("{section} {name} is malformed"))
    }

    pub(crate) fn config(&self, context: &str) -> Result<Config> {
        let file = self.file_of(context).unwrap_or("the kubeconfig".as_ref()).display();
        self.resolve(context).with_context(|| format!("cannot use context {context}; correct {file}"))
    }

    fn resolve(&self, context: &str) -> Result<Config> {
        let context: Value = self.entry("context", context)?;
        let cluster: Cluster = self.entry("cluster", text(&context["cluster"]))?;
        let server = cluster.server.as_deref().context("its cluster has no server")?;
        let server = if server.contains("://") { server.into() } else { format!("https://{server}") };
        let mut config = Config::new(server.parse().context("its server is not a URL")?);
        if let Some(user) = context["user"].as_str() {
            config.auth_info = self.entry::<AuthInfo>("user", user)?;
        }
        if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some(ExecAuthCluster::try_from(&cluster)?);
        }
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
        config.root_cert = ca_certificates(&cluster)?.or(config.accept_invalid_certs.then(Vec::new));
        config.default_namespace = context["namespace"].as_str().unwrap_or("default").into();
        if let Some(proxy) = cluster.proxy_url.or_else(|| proxy::from_environment(&config.cluster_url)) {
            let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
            config.proxy_url = Some(proxy.parse().context("its proxy is not a URL")?);
        }
        config.tls_server_name = cluster.tls_server_name;
        Ok(config)
    }
}

fn ca_certificates(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.replace(char::is_whitespace, ""))
            .context("certificate-authority-data is not base64")?,
        (None, Some(file)) => read_text(Path::new(file))?.into(),
        (None, None) => return Ok(None),
    };
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(Some(all.iter().map(|der| der.to_vec()).collect())),
        _ => bail!("its certificate authority holds no PEM certificate"),
    }
}
