//! Variables reach the witness by a file, since a command's words end up in the API server's logs.

use anyhow::{Result, bail};

use super::{
    exec::{capture, with_lent_tools},
    handle::Handle,
    witness::NotStarted,
};
use crate::k8s::connection::Connection;

/// `witness.sh` reads it, and the file of one command.
const KEPT: &str = "/tmp/.k3d-gpu-variables";

pub(super) async fn pass(
    cluster: &Connection,
    sandbox: &Handle,
    variables: &[(String, String)],
    mark: &str,
) -> Result<()> {
    save(cluster, sandbox, variables, &format!("/dev/shm/.k3d-gpu-{mark}")).await
}

/// For every later command of the user's. They stay in the sandbox, as long as its files do.
pub(crate) async fn keep(cluster: &Connection, sandbox: &Handle, variables: &[(String, String)]) -> Result<()> {
    save(cluster, sandbox, variables, KEPT).await
}

async fn save(cluster: &Connection, sandbox: &Handle, variables: &[(String, String)], file: &str) -> Result<()> {
    if variables.is_empty() {
        return Ok(());
    }
    let export = |(name, value): &(String, String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
    let script: String = variables.iter().map(export).collect();
    match capture(cluster, sandbox, &["sh", "-c", &with_lent_tools(r#"umask 077; cat >"$0""#), file], script.as_bytes())
        .await
    {
        Ok((0, _)) => Ok(()),
        Err(error) if !error.is::<NotStarted>() => Err(error),
        _ => bail!("cannot pass the variables; the image needs sh, cat, and a writable /dev/shm and /tmp"),
    }
}
