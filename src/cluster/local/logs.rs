//! The logs of a local cluster's services.

use std::fs;

use anyhow::{Result, bail};

use crate::{
    host::programs,
    node::{folder::Folder, services},
};

pub(crate) fn logs(folder: &Folder, service: Option<&str>, lines: usize) -> Result<String> {
    let folder = folder.open()?;
    let tail = |name: &str| {
        programs::last_lines(&String::from_utf8_lossy(&fs::read(folder.log(name)).unwrap_or_default()), lines)
    };
    let names = Vec::from_iter(["init"].into_iter().chain(services::NAMES));
    match service {
        Some(name) if names.contains(&name) || name == "audit" => Ok(tail(name) + "\n"),
        Some(name) => bail!("there is no log named {name}; choose among {}, audit", names.join(", ")),
        None => Ok(names.iter().map(|name| format!("==> {name} <==\n{}\n", tail(name))).collect()),
    }
}
