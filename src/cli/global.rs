//! The flags of every command.

use std::{path::PathBuf, time::Duration};

use clap::{
    ArgAction,
    builder::{EnumValueParser, TypedValueParser},
};

use super::values;
use crate::{cluster::target::TargetFlags, report::print::Format};

/// A value of `-o`. `image build` takes a file there too, and clap hands its values up as the global flag's.
#[derive(Clone)]
pub(crate) enum OutputFlag {
    Format(Format),
    File(PathBuf),
}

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
    /// How to print the result
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text", action = ArgAction::Set, num_args = 1)]
    #[arg(value_parser = EnumValueParser::<Format>::new().map(OutputFlag::Format))]
    pub(crate) output: Vec<OutputFlag>,
    /// Name every object, where the result would be cut to a count
    #[arg(long, global = true)]
    pub(crate) verbose: bool,
}

impl Global {
    pub(crate) fn target_flags(&self) -> TargetFlags {
        TargetFlags {
            cluster: self.cluster.clone(),
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        }
    }

    pub(crate) fn format(&self) -> Format {
        let is_json = self.output.iter().any(|flag| matches!(flag, OutputFlag::Format(Format::Json)));
        if is_json { Format::Json } else { Format::Text }
    }
}
