//! Where the first release had each public item. `lib.rs` adds a module here to the layer of the same name.

pub(crate) mod apply {
    pub use crate::{
        apply::{
            converge::{Mode, converge},
            plan::{Plan, Scope, Step},
            report::{Action, Change, Outcome, Report},
            send::discard,
            write::Write,
        },
        compat::requests::{Rejection, perform},
        k8s::{
            connection::Connection,
            discovery::{deletable_kinds, is_served},
            source::{Detail, Source},
        },
    };

    pub mod health {
        pub use crate::{
            compat::objects::{is_unschedulable, pod, worst},
            k8s::{
                health::{rolled_out, rollout},
                workload::pods_of,
            },
        };
    }

    pub mod wait {
        pub use crate::k8s::{
            readiness::Readiness as State,
            view::View,
            wait::{Ending, Wait},
        };
    }
}

pub(crate) mod cli {
    pub use crate::cli::{arguments::Cli, entry::main};
}

pub mod client {
    pub use crate::{
        compat::sandboxes::{SandboxPod, capture},
        sandbox::{
            claim::Claim,
            list::{Listed, list},
            remove::remove,
        },
    };

    pub mod command {
        pub use crate::{compat::sandboxes::run, sandbox::command::Command};
    }

    pub mod copy {
        pub use crate::compat::sandboxes::{download, upload};
    }

    pub mod proxy {
        pub use crate::sandbox::proxy::serve;
    }
}

pub(crate) mod cluster {
    pub use crate::{
        api::abilities::GPU,
        cluster::{abilities::Abilities, driver::Driver, existing::Existing, lifecycle::down, target::Target},
        compat::clusters::up,
        config::state::state_folder,
        k8s::kubeconfig::Kubeconfig,
    };

    pub mod doctor {
        pub use crate::{
            checks::doctor::{SETUP_SCRIPT, run},
            cluster::{
                k3d::requirements::checks as k3d_driver, local::requirements::checks as local_driver,
                prerequisites::require,
            },
        };
    }

    pub mod gpu_test {
        pub use crate::{checks::gpu_test::run, cluster::abilities::no_gpu};
    }

    pub mod share {
        pub use crate::config::share::{BALLOONS, DEVICE_PLUGIN, MANIFEST, PROFILE, Shared, image, parse, read};
    }
}

pub(crate) mod controller {
    pub use crate::{compat::commands::run_controller as run, controller::settings::Settings};
}

pub(crate) mod host {
    pub use crate::{
        config::variables::{sysroot, vendor_choice},
        process::environment::variable,
    };
}

pub(crate) mod install {
    pub use crate::{
        checks::status::status,
        install::{
            inventory::{Contents, Inventory},
            manifest::Manifest,
            options::{Controller, Options},
            plan_down::plan_down,
            plan_up::plan_up,
            setup::Install,
        },
    };
}

pub(crate) mod k3d {
    pub use crate::cluster::k3d::{
        docker::logs,
        files::{forget, kubeconfig_path},
        halt::down,
        images::{import, import_builtin},
        listed::{Listed, find},
        program::kubeconfig,
    };
    pub use crate::compat::clusters::up_k3d as up;

    pub mod addons {
        pub use crate::{
            cluster::k3d::{
                add_ons::{balloons, is_device_plugin},
                balloons::is_resource_policy,
            },
            compat::clusters::install,
            k8s::read::pod_log,
        };
    }
}

pub mod lease {
    pub use crate::k8s::lease::Lease;
}

pub(crate) mod local {
    pub use crate::{
        api::abilities::{EFFICIENT_CLASS, NVIDIA_CLASS},
        cluster::local::{
            containerd::{import, load},
            halt::down,
            logs::logs,
        },
        compat::clusters::up_local as up,
        image::archive::Image,
        node::{cgroups::groups::check as check_cgroups, folder::Folder},
    };

    pub mod agent {
        pub use crate::node::agent::run;
    }

    pub mod images {
        pub use crate::image::{
            builtin::{Builtin, CONTROLLER, PAUSE},
            python::python,
        };
    }

    #[cfg(target_os = "linux")]
    pub mod init {
        pub use crate::node::init::run;
    }

    #[cfg(target_os = "linux")]
    pub mod namespaces {
        pub use crate::node::namespaces::launch;
    }

    pub mod network {
        pub use crate::node::{
            layout::{API_SERVICE_ADDRESS, CONFIGURATION, NODE_ADDRESS, PLUGINS, POD_RANGE, SERVICE_RANGE},
            network::{plug_in, set_up},
        };
    }
}

pub mod object {
    pub use crate::{
        id::{Id, Kind, escape},
        k8s::{
            json::{covers, items, text},
            meta::Meta,
            names::{is_dns_label, random_suffix},
            object::Object,
        },
    };

    pub mod kinds {
        pub use crate::k8s::kinds::*;
    }
}

pub(crate) mod ownership {
    pub use crate::{
        compat::objects::{CONTAINERS, controller_container, controller_image},
        ownership::{
            controller::{RECORDED_CRDS, RECORDED_IMAGE, RECORDED_VERSION, is_controller},
            dependents::{Doomed, Resident},
            installation::Installation,
            judge::judge,
            managers::inherited_fields,
            verdict::{APPLIED, Basis, LABEL, Loan, Owner, Title, US, Verdict, labelled},
        },
    };

    pub mod image {
        pub use crate::k8s::image_reference::{Image, same};
    }
}

pub(crate) mod profile {
    pub use crate::{
        k8s::quantity::Quantity,
        profile::{
            definition::Profile,
            options::{Cores, Options},
        },
    };

    pub mod checks {
        pub use crate::compat::commands::check_profile as run;
    }

    pub mod pool {
        pub use crate::{
            compat::objects::{pod_of, sandbox_state},
            profile::pools::{filled, sources, state},
        };
    }
}

pub mod progress {
    pub use crate::process::progress::{Activity as Step, printable, say};
}

pub(crate) mod report {
    pub use crate::{
        compat::commands::print,
        report::{page::table, print::Format},
    };
}

pub(crate) mod runtime {
    pub use crate::{
        compat::commands::serve,
        runtime::{init::supervise, settings::Settings},
    };
}

pub mod signal {
    pub use crate::process::signal::Stop;
}

pub mod transport {
    pub use crate::k8s::transport::{Protocol, client};
}

pub mod yaml {
    pub use crate::k8s::yaml::{documents, read_text, to_string};
}
