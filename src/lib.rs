//! The map of the crate. Each layer imports only from those after it, and no files import each other in a circle.

#![deny(unsafe_code)]
#![warn(unreachable_pub)]

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub use compat::paths::{client, lease, object, progress, signal, transport, yaml};

/// The public items of the first release, under their old paths. No layer uses them.
mod compat {
    pub(crate) mod clusters;
    pub(crate) mod commands;
    pub(crate) mod objects;
    pub(crate) mod paths;
    pub(crate) mod requests;
    pub(crate) mod sandboxes;
}

/// The command line: flags, signals, stdio and exit codes.
pub mod cli {
    pub(crate) mod aim;
    pub(crate) mod arguments;
    pub(crate) mod blocking;
    pub(crate) mod choices;
    pub(crate) mod cluster;
    pub(crate) mod controller;
    pub(crate) mod entry;
    #[cfg(target_os = "linux")]
    pub(crate) mod gateway;
    pub(crate) mod global;
    pub(crate) mod image;
    pub(crate) mod internal;
    pub(crate) mod invocation;
    pub(crate) mod list;
    pub(crate) mod mcp;
    pub(crate) mod output;
    pub(crate) mod terminal;
    pub(crate) mod values;

    pub(crate) mod sandbox {
        pub(crate) mod attend;
        pub(crate) mod command;
        pub(crate) mod copy;
        pub(crate) mod down;
        pub(crate) mod forward;
        pub(crate) mod job;
        pub(crate) mod list;
        pub(crate) mod pools;
        pub(crate) mod proxy;
        pub(crate) mod result;
        pub(crate) mod run;
        pub(crate) mod setup;
        pub(crate) mod traffic;
        pub(crate) mod up;
    }

    pub use crate::compat::paths::cli::*;
}

/// A second front end: the tools of an MCP server.
mod mcp {
    pub(crate) mod capped;
    pub(crate) mod catalogue;
    pub(crate) mod commands;
    pub(crate) mod files;
    pub(crate) mod holdings;
    pub(crate) mod interpreter;
    pub(crate) mod server;
    pub(crate) mod shell;
    pub(crate) mod workshop;
}

/// Results as text and JSON.
pub mod report {
    pub(crate) mod page;
    pub(crate) mod print;
    pub(crate) mod text;

    pub use crate::compat::paths::report::*;
}

/// The rows of `doctor` and `status`, and the GPU test.
mod checks {
    pub(crate) mod confinement;
    pub(crate) mod doctor;
    pub(crate) mod gpu_test;
    pub(crate) mod limits;
    pub(crate) mod network;
    pub(crate) mod nodes;
    pub(crate) mod pools;
    pub(crate) mod refill;
    pub(crate) mod status;
}

/// agent-sandbox itself: observe, plan, and hand the plan to `apply`.
pub mod install {
    pub(crate) mod advice;
    pub(crate) mod commands;
    pub(crate) mod crd;
    pub(crate) mod deployment;
    pub(crate) mod field_changes;
    pub(crate) mod file_pools;
    pub(crate) mod gateway;
    pub(crate) mod inventory;
    pub(crate) mod key_holders;
    pub(crate) mod loader;
    pub(crate) mod manifest;
    pub(crate) mod marks;
    pub(crate) mod no_registry;
    pub(crate) mod observe;
    pub(crate) mod options;
    pub(crate) mod outlook;
    pub(crate) mod plan_down;
    pub(crate) mod plan_pool_down;
    pub(crate) mod plan_up;
    pub(crate) mod refusal;
    pub(crate) mod removal;
    pub(crate) mod schema;
    pub(crate) mod setup;
    pub(crate) mod supply;
    pub(crate) mod trial;
    pub(crate) mod up;
    pub(crate) mod vet;

    pub use crate::compat::paths::install::*;
}

/// The templates and pools that k3d-gpu offers, and their rendering into objects.
pub mod profile {
    pub(crate) mod definition;
    pub(crate) mod description;
    pub(crate) mod field;
    pub(crate) mod limits;
    pub(crate) mod listing;
    pub(crate) mod network;
    pub(crate) mod network_fields;
    pub(crate) mod options;
    pub(crate) mod pool_fields;
    pub(crate) mod pool_file;
    pub(crate) mod pools;
    pub mod remote;
    pub(crate) mod render;
    pub(crate) mod serving;
    pub(crate) mod template;
    pub(crate) mod wanted;
    pub(crate) mod work_folders;

    pub use crate::compat::paths::profile::*;
}

/// A handle on one sandbox. Streams, deadlines and cancellation are passed in.
mod sandbox {
    pub(crate) mod choice;
    pub(crate) mod claim;
    pub(crate) mod command;
    pub(crate) mod copy;
    pub(crate) mod ending;
    pub(crate) mod exec;
    pub(crate) mod find;
    pub(crate) mod forward;
    pub(crate) mod handle;
    pub(crate) mod list;
    pub(crate) mod loss;
    pub(crate) mod pack;
    pub(crate) mod proxy;
    pub(crate) mod remove;
    pub(crate) mod traffic;
    pub(crate) mod unpack;
    pub(crate) mod usage;
    pub(crate) mod variables;
    pub(crate) mod witness;
}

/// The target and the two drivers, on the host's side.
pub mod cluster {
    pub(crate) mod abilities;
    pub(crate) mod absence;
    pub(crate) mod access;
    pub(crate) mod connect;
    pub(crate) mod driver;
    pub(crate) mod existing;
    pub(crate) mod hardware;
    pub(crate) mod images;
    pub(crate) mod kept;
    pub(crate) mod lifecycle;
    pub(crate) mod listing;
    pub(crate) mod prerequisites;
    pub(crate) mod target;

    pub mod k3d {
        pub(crate) mod add_ons;
        pub(crate) mod balloons;
        pub mod config;
        pub(crate) mod docker;
        pub(crate) mod files;
        pub(crate) mod halt;
        pub(crate) mod images;
        pub(crate) mod leftovers;
        pub(crate) mod listed;
        pub(crate) mod program;
        pub(crate) mod requirements;
        pub(crate) mod start;
        pub(crate) mod time_slicing;

        pub use crate::compat::paths::k3d::*;
    }

    pub mod local {
        pub(crate) mod containerd;
        pub(crate) mod halt;
        pub(crate) mod logs;
        pub(crate) mod pki;
        pub(crate) mod placement;
        pub(crate) mod proxy_settings;
        pub(crate) mod ready;
        pub(crate) mod requirements;
        pub(crate) mod start;

        pub use crate::compat::paths::local::*;
    }

    pub use crate::compat::paths::cluster::*;
}

/// What runs inside a local cluster's namespaces, and what the host's side shares with it.
#[cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]
mod node {
    pub(crate) mod agent;
    #[cfg(target_os = "linux")]
    pub(crate) mod cards;
    pub(crate) mod connection;
    pub(crate) mod containerd;
    pub(crate) mod crun;
    pub(crate) mod disk_guard;
    pub(crate) mod disk_use;
    #[cfg(target_os = "linux")]
    pub(crate) mod door;
    pub(crate) mod folder;
    pub(crate) mod handlers;
    #[cfg(target_os = "linux")]
    pub(crate) mod init;
    pub(crate) mod layout;
    #[cfg(target_os = "linux")]
    pub(crate) mod namespaces;
    pub(crate) mod network;
    pub(crate) mod process;
    pub(crate) mod record;
    pub(crate) mod sandbox_pods;
    pub(crate) mod script;
    pub(crate) mod services;
    pub(crate) mod snapshotter;
    pub(crate) mod volumes;

    pub(crate) mod cgroups {
        pub(crate) mod groups;
        pub(crate) mod hierarchy;
        pub(crate) mod v1;
        pub(crate) mod v2;
        pub(crate) mod version;
    }
}

/// Image archives, the built-in images, and layers of packages.
mod image {
    pub(crate) mod archive;
    pub(crate) mod builtin;
    pub(crate) mod cache;
    pub(crate) mod installer;
    pub(crate) mod layer;
    pub(crate) mod libraries;
    pub(crate) mod names;
    pub(crate) mod packages;
    pub(crate) mod python;
    pub(crate) mod requirements;
    pub(crate) mod system;
}

/// Carries out plans against a cluster, safely. Knows nothing of sandboxes.
pub mod apply {
    pub(crate) mod converge;
    pub(crate) mod drift;
    pub(crate) mod execute;
    pub(crate) mod fence;
    pub(crate) mod fence_policy;
    pub(crate) mod lock;
    pub(crate) mod own_node;
    pub(crate) mod plan;
    pub(crate) mod preflight;
    pub(crate) mod report;
    pub(crate) mod send;
    pub(crate) mod setback;
    pub(crate) mod write;

    pub use crate::compat::paths::apply::*;
}

/// The built-in controller: a pure `decide` and a thin `reconcile` for each kind.
pub mod controller {
    pub(crate) mod action;
    pub(crate) mod blueprint;
    pub(crate) mod cache;
    pub(crate) mod caches;
    pub(crate) mod children;
    pub(crate) mod claim;
    pub(crate) mod claim_decision;
    pub(crate) mod claim_status;
    pub(crate) mod conditions;
    pub(crate) mod handover;
    pub(crate) mod key;
    pub(crate) mod lead;
    pub(crate) mod line;
    pub(crate) mod metrics;
    pub(crate) mod pod_metadata;
    pub(crate) mod pool;
    pub(crate) mod pool_decision;
    pub(crate) mod queue;
    pub(crate) mod requests;
    pub(crate) mod routes;
    #[cfg(test)]
    mod samples;
    pub(crate) mod sandbox;
    pub(crate) mod sandbox_decision;
    pub(crate) mod sandbox_status;
    pub(crate) mod settings;
    pub(crate) mod shared;
    pub(crate) mod surroundings;
    pub(crate) mod template;
    pub(crate) mod trouble;
    pub(crate) mod unread;
    pub(crate) mod watch;

    pub use crate::compat::paths::controller::*;
}

/// The sandboxes' way out: a proxy that knows each caller's pool.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod gateway {
    #[cfg(target_os = "linux")]
    pub(crate) mod access;
    pub(crate) mod addresses;
    #[cfg(target_os = "linux")]
    pub(crate) mod bulk;
    pub(crate) mod destination;
    #[cfg(target_os = "linux")]
    pub(crate) mod dial;
    #[cfg(target_os = "linux")]
    pub(crate) mod directory;
    pub(crate) mod endpoint;
    pub(crate) mod entry;
    #[cfg(target_os = "linux")]
    pub(crate) mod failure;
    #[cfg(target_os = "linux")]
    pub(crate) mod follow;
    #[cfg(target_os = "linux")]
    pub(crate) mod journal;
    #[cfg(target_os = "linux")]
    pub(crate) mod limits;
    pub(crate) mod record;
    #[cfg(target_os = "linux")]
    pub(crate) mod redaction;
    pub(crate) mod rules;
    #[cfg(target_os = "linux")]
    pub(crate) mod server;
    #[cfg(target_os = "linux")]
    pub(crate) mod session;
    #[cfg(target_os = "linux")]
    pub(crate) mod shared;
    #[cfg(target_os = "linux")]
    pub(crate) mod tunnel;
    #[cfg(target_os = "linux")]
    pub(crate) mod upstream;
}

/// The HTTP server inside a sandbox, compatible with upstream's python-runtime.
pub mod runtime {
    pub(crate) mod execute;
    pub(crate) mod failure;
    pub(crate) mod files;
    pub(crate) mod init;
    pub(crate) mod root;
    pub(crate) mod server;
    pub(crate) mod settings;

    pub use crate::compat::paths::runtime::*;
}

/// Whose an object is. Pure: no client and no clock.
pub mod ownership {
    pub(crate) mod controller;
    pub(crate) mod dependents;
    pub(crate) mod installation;
    pub(crate) mod judge;
    pub(crate) mod managers;
    pub(crate) mod marks;
    pub(crate) mod verdict;

    pub use crate::compat::paths::ownership::*;
}

/// The four agent-sandbox kinds as types, and the names that go with them.
#[allow(clippy::duplicated_attributes, reason = "two printer columns may have one type")]
pub mod api {
    pub(crate) mod abilities;
    mod common;
    mod conditions;
    pub(crate) mod containers;
    pub mod crds;
    mod extensions;
    pub mod keys;
    mod names;
    mod sandbox;

    pub(crate) use conditions::*;
    pub use {common::*, extensions::*, names::*, sandbox::*};
}

/// What this machine has: CPUs, GPUs and programs.
pub mod host {
    pub mod cpus;
    pub mod cpuset;
    pub mod gpus;
    pub(crate) mod invocation;
    pub mod programs;
    pub(crate) mod systemd;
    pub(crate) mod uvm;

    pub use crate::compat::paths::host::*;
}

/// Variables, the built-in files, and the state folder.
mod config {
    pub(crate) mod share;
    pub(crate) mod state;
    pub(crate) mod variables;
}

/// A Kubernetes client that knows nothing of k3d-gpu's work.
mod k8s {
    pub(crate) mod connection;
    pub(crate) mod credential;
    pub(crate) mod discovery;
    pub(crate) mod error;
    pub(crate) mod follow;
    pub(crate) mod health;
    pub(crate) mod image_reference;
    pub(crate) mod json;
    pub(crate) mod kinds;
    pub(crate) mod kubeconfig;
    pub(crate) mod lease;
    pub(crate) mod meta;
    pub(crate) mod names;
    pub(crate) mod node;
    pub(crate) mod object;
    pub(crate) mod pod;
    pub(crate) mod quantity;
    pub(crate) mod read;
    pub(crate) mod readiness;
    pub(crate) mod request;
    pub(crate) mod rights;
    pub(crate) mod source;
    pub(crate) mod transport;
    pub(crate) mod typed;
    pub(crate) mod view;
    pub(crate) mod wait;
    pub(crate) mod workload;
    pub(crate) mod write;
    pub(crate) mod yaml;
}

/// This process and its children: variables, signals, progress and time limits.
mod process {
    pub(crate) mod child;
    pub(crate) mod environment;
    pub(crate) mod progress;
    pub(crate) mod proxy;
    pub(crate) mod signal;
}

pub mod finding;
mod id;

#[cfg(test)]
extern crate self as k3d_gpu;
#[cfg(test)]
mod tests;
