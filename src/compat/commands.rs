//! Whole commands that now span two layers, or take their signals from the caller.

use anyhow::Result;

use crate::{
    apply::{converge::Mode, report::Report},
    checks::{
        pools::{self, Moment},
        status::up_and_check,
    },
    cluster::abilities::Abilities,
    controller,
    finding::Check,
    install::{options::Options, setup::Install},
    k8s::connection::Connection,
    process::signal::Stop,
    report::{
        print::{self, Format, Shown},
        text::Length,
    },
    runtime,
};

impl Install {
    pub async fn up(&self, options: &Options, mode: Mode, stop: &mut Stop) -> Report {
        up_and_check(self, options, mode, stop).await
    }
}

/// When the pools were `just_filled`, what is not ready now is being claimed or replaced by someone else's job.
pub async fn check_profile(cluster: &Connection, abilities: &Abilities, just_filled: bool) -> Result<Vec<Check>> {
    pools::rows(cluster, abilities, if just_filled { Moment::JustFilled } else { Moment::Any }).await
}

/// `text`, where a command has one, is its whole result in that format.
pub fn print(format: Format, cluster: &str, report: &Report, text: Option<&str>) -> std::io::Result<()> {
    print::print(format, cluster, report, text.map_or(Shown::Report(Length::Usual), Shown::Own))
}

pub async fn run_controller(settings: controller::settings::Settings, config: kube::Config) -> Result<()> {
    controller::lead::run(settings, config, &mut Stop::catch()?).await
}

pub async fn serve(settings: runtime::settings::Settings) -> Result<()> {
    runtime::server::serve(settings, None, &mut Stop::catch()?).await
}
