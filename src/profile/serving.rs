//! What a sandbox's container runs. An ordinary image's own command would end at once, or serve no port.

use serde_json::json;

use super::{
    template::{CONTAINER, literal, merge_at, set_variable},
    wanted::WantedPool,
};
use crate::{
    api::LENT_TOOLS,
    cluster::abilities::Abilities,
    image::builtin,
    k8s::{image_reference::Image, json::text, object::Object},
};

/// The shell with which the runtime runs the string of an `/execute`.
pub(super) const SHELL_VARIABLE: &str = "SANDBOX_SHELL";
const UPSTREAMS_IMAGE: &str = "python-runtime-sandbox";
/// An image from `image build` has the runtime under any name. `wait` reaps orphans, and `read` stands in for a missing
/// `sleep`.
const STAY: &str = "[ ! -x /usr/local/bin/k3d-gpu ] || exec /usr/local/bin/k3d-gpu runtime
trap 'exit 0' TERM
while sleep 3600 & wait $!; do :; done
read -r _";

/// Where the server behind the SDK comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Server {
    BuiltIn,
    /// The built-in image lends it to the pool's own.
    Lent,
    /// Its `/execute` has no shell.
    Upstreams,
    /// None that we know of.
    Absent,
}

impl Server {
    /// `image` is `None` for the default one.
    pub(crate) fn of(image: Option<&str>, abilities: &Abilities) -> Self {
        match (image, abilities.builtin()) {
            (Some(image), _) if builtin::is_runtime(image) => Self::BuiltIn,
            (None, Some(_)) => Self::BuiltIn,
            (Some(_), Some(_)) => Self::Lent,
            (Some(image), None) if Image::parse(image).name != UPSTREAMS_IMAGE => Self::Absent,
            (_, None) => Self::Upstreams,
        }
    }
}

pub(super) fn fit(template: &mut Object, wanted: &WantedPool, abilities: &Abilities) {
    let server = Server::of(Some(text(&template.at(CONTAINER)["image"])), abilities);
    let names_a_shell = template.items(&format!("{CONTAINER}/env")).iter().any(|it| it["name"] == SHELL_VARIABLE);
    if wanted.shell && !names_a_shell {
        set_variable(template, SHELL_VARIABLE, Some("/bin/sh"));
    }
    let start = match server {
        // `--image` and a profile name an image with a server of its own.
        _ if !wanted.is_from_file() => return,
        Server::BuiltIn | Server::Upstreams => return,
        Server::Lent => json!({"command": [format!("{LENT_TOOLS}/bin/serve")]}),
        Server::Absent => json!({"command": ["sh", "-c", literal(STAY)], "stdin": true, "readinessProbe": null}),
    };
    merge_at(template, CONTAINER, &start);
    merge_at(template, CONTAINER, &json!({"workingDir": "/app"}));
}
