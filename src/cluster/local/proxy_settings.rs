//! Hands the user's settings for proxies and certificates to the node. A proxy's URL may hold a password, so they go
//! by a private file, and to no service that does not need them.

use std::{collections::BTreeMap, fs};

use anyhow::Result;

use crate::{
    config::state,
    node::{folder::Folder, layout::PROXY_SETTINGS},
    process::{environment::variable, proxy},
};

const OF_CERTIFICATES: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Returns whether they have changed.
pub(super) fn save(folder: &Folder, online: bool) -> Result<bool> {
    let file = folder.join(PROXY_SETTINGS);
    if !online {
        return state::remove_if_there(&file).map(|()| false);
    }
    let names = proxy::VARIABLES.into_iter().chain(OF_CERTIFICATES);
    let settings = serde_json::to_vec(&BTreeMap::from_iter(names.filter_map(|name| Some((name, variable(name)?)))))?;
    if fs::read(&file).is_ok_and(|saved| saved == settings) {
        return Ok(false);
    }
    state::write_private(&file, settings).map(|()| true)
}
