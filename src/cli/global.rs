//! The flags of every command.

use std::{path::PathBuf, time::Duration};

use super::values;
use crate::report::print::Format;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// The cluster's name [env: K3D_GPU_CLUSTER] [default: gpu]
    #[arg(long, global = true, value_name = "NAME", value_parser = values::cluster_name)]
    pub(crate) cluster: Option<String>,
    /// Use this file's current context instead of context k3d-NAME [env: K3D_GPU_KUBECONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Use this context [env: K3D_GPU_CONTEXT]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// Give up after this long, such as 90s or 5m [env: K3D_GPU_SANDBOX_TIMEOUT] [default: 180s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = values::timeout)]
    pub(crate) timeout: Option<Duration>,
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text", help = "How to print the result")]
    pub(crate) output: Format,
    /// Name every object, where the result would be cut to a count
    #[arg(long, global = true)]
    pub(crate) verbose: bool,
}
