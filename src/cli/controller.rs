//! The built-in controller's flags, which are upstream's, in Go's spelling too.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, builder::BoolishValueParser};

use super::values;
use crate::{
    daemons::controller::{manager, shared::Settings},
    k8s::Kubeconfig,
    sys::{signal::Stop, variables::variable},
};

/// These tune parts that this controller does not have.
const IGNORED: &str = "webhook-port webhook-cert-dir webhook-cert-name webhook-key-name webhook-service-name webhook-namespace
    pprof-block-profile-rate pprof-mutex-profile-fraction kube-api-qps kube-api-burst api-connections
    sandbox-warm-pool-max-refill-rate sandbox-write-behind-window zap-encoder zap-log-level zap-stacktrace-level zap-time-encoding";
const IGNORED_SWITCHES: &str = "manage-webhook-certs enable-webhook enable-tracing enable-pprof enable-pprof-debug
    separate-watch-connection cache-label-selectors zap-devel";

#[derive(Parser)]
#[command(name = "k3d-gpu controller", version, no_binary_name = true, args_override_self = true)]
struct Flags {
    #[arg(long)]
    kubeconfig: Option<PathBuf>,
    #[arg(long)]
    extensions: bool,
    #[arg(long, default_value_t = true)]
    leader_elect: bool,
    #[arg(long)]
    leader_election_namespace: Option<String>,
    #[arg(long, default_value = ":8080")]
    metrics_bind_address: String,
    #[arg(long, default_value = ":8081")]
    health_probe_bind_address: String,
    #[arg(long, default_value = "cluster.local")]
    cluster_domain: String,
    #[arg(long, default_value = "/etc/sandbox-config/allowed-label-domains")]
    allowed_label_domains_file: PathBuf,
    // Upstream has 100, but each holds a request in memory.
    #[arg(long, default_value_t = 32)]
    sandbox_concurrent_workers: usize,
    #[arg(long, default_value_t = 50)]
    sandbox_claim_concurrent_workers: usize,
    #[arg(long, default_value_t = 4)]
    sandbox_warm_pool_concurrent_workers: usize,
    #[arg(long, default_value_t = 4)]
    sandbox_template_concurrent_workers: usize,
    #[arg(long, default_value_t = 300)]
    sandbox_warm_pool_max_batch_size: usize,
    #[arg(long, default_value = "5m", value_parser = values::timeout)]
    sandbox_warm_pool_readiness_grace_period: Duration,
    #[arg(long, default_value = "1m", value_parser = values::timeout)]
    sandbox_warm_pool_unschedulable_recheck_interval: Duration,
    // Short, since a run that finds the pool empty loses more than the runs before it gain from a quiet node.
    #[arg(long, default_value = "150ms", value_parser = values::duration)]
    sandbox_warm_pool_replenish_delay: Duration,
    #[arg(long, default_value_t = true)]
    enable_warm_pool_eviction: bool,
    #[arg(long)]
    disable_claim_events: bool,
    #[arg(long)]
    disable_claim_observability_annotations: bool,
}

fn parse(arguments: &[OsString]) -> Result<Flags, clap::Error> {
    let ignored = IGNORED.split_whitespace().map(|name| Arg::new(name).long(name).allow_hyphen_values(true));
    let switches = IGNORED_SWITCHES.split_whitespace().map(|name| Arg::new(name).long(name).action(ArgAction::SetTrue));
    let takes_true_or_false = |flag: Arg| match flag.get_action() {
        ArgAction::SetTrue => {
            let default = flag.get_default_values().first().cloned().unwrap_or("false".into());
            let flag = flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).required(false);
            flag.value_parser(BoolishValueParser::new()).default_value(default).default_missing_value("true")
        }
        _ => flag,
    };
    let command =
        Flags::command().args(ignored.chain(switches).map(|flag| flag.hide(true))).mut_args(takes_true_or_false);
    let one_dash =
        |word: &str| word.len() > 2 && word.strip_prefix('-').is_some_and(|name| name.starts_with(char::is_alphabetic));
    let words = arguments
        .iter()
        .map(|word| word.to_string_lossy())
        .map(|word| if one_dash(&word) { format!("-{word}") } else { word.into() });
    Flags::from_arg_matches(&command.try_get_matches_from(words)?)
}

/// `0` turns the server off, and `:8080` is every address.
fn address(text: &str) -> Result<Option<SocketAddr>> {
    let whole = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.replace("localhost", "127.0.0.1") };
    (!["0", ""].contains(&text))
        .then(|| whole.parse().with_context(|| format!("{text} is not an address such as :8080")))
        .transpose()
}

pub(super) async fn run(arguments: &[OsString]) -> Result<()> {
    let flags = parse(arguments).unwrap_or_else(|error| error.exit());
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let config = match flags.kubeconfig.or_else(|| variable("KUBECONFIG").map(Into::into)) {
        Some(file) => {
            Kubeconfig::read(&[file]).and_then(|file| file.config(file.current.as_deref().unwrap_or_default()))?
        }
        None => kube::Config::incluster().context("this is no pod; give --kubeconfig")?,
    };
    let settings = Settings {
        extensions: flags.extensions,
        leader_elect: flags.leader_elect,
        lease_namespace: flags.leader_election_namespace.filter(|name| !name.is_empty()),
        metrics_address: address(&flags.metrics_bind_address)?,
        health_address: address(&flags.health_probe_bind_address)?,
        cluster_domain: flags.cluster_domain,
        label_domains_file: flags.allowed_label_domains_file,
        sandbox_workers: flags.sandbox_concurrent_workers.max(1),
        claim_workers: flags.sandbox_claim_concurrent_workers.max(1),
        pool_workers: flags.sandbox_warm_pool_concurrent_workers.max(1),
        template_workers: flags.sandbox_template_concurrent_workers.max(1),
        max_batch: flags.sandbox_warm_pool_max_batch_size.max(1),
        readiness_grace: flags.sandbox_warm_pool_readiness_grace_period,
        unschedulable_recheck: flags.sandbox_warm_pool_unschedulable_recheck_interval,
        replenish_delay: flags.sandbox_warm_pool_replenish_delay,
        evictable: flags.enable_warm_pool_eviction,
        claim_events: !flags.disable_claim_events,
        claim_annotations: !flags.disable_claim_observability_annotations,
    };
    manager::run(settings, config, &mut Stop::catch()?).await
}

#[test]
fn reads_flags_as_go_does() {
    let parse = |line: &str| parse(&Vec::from_iter(line.split_whitespace().map(Into::into)));
    let flags =
        parse("-extensions --leader-elect=false --kube-api-qps -1.0 --enable-webhook --sandbox-concurrent-workers=7")
            .unwrap();
    assert!(flags.extensions && !flags.leader_elect && flags.sandbox_concurrent_workers == 7);
    let flags = parse("").unwrap();
    assert!(!flags.extensions && flags.leader_elect && flags.enable_warm_pool_eviction);
    assert!(parse("--no-such-flag").is_err());
}
