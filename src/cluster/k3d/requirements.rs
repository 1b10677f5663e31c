//! What the k3d driver needs of the machine, as rows of `doctor`. A fix is a line that can be pasted.

use super::{listed::list, program::NO_ACCESS_TO_DOCKER};
use crate::{
    finding::{Check, State},
    sys::{child, child::Limit, invocation::sudo, programs, programs::Version},
};

const INSTALL: &str = "curl -fsSL https://raw.githubusercontent.com/k3d-io/k3d/main/install.sh | bash";
/// Under cgroup v2, older ones cannot start a k3s of today (k3d-io/k3d#1478).
const OLDEST_K3D: Version = Version(5, 7, 3);

pub(crate) fn checks() -> Vec<Check> {
    let Some(path) = programs::find("k3d") else {
        return vec![Check::new(State::Fail, "k3d", "not installed").fix(INSTALL)];
    };
    let path = path.display();
    let k3d = match Version::of("k3d") {
        Err(error) => return vec![Check::new(State::Fail, "k3d", format!("{error:#}"))],
        Ok(Some(version)) if version < OLDEST_K3D => {
            Check::new(State::Fail, "k3d", format!("{path} is {version}; {OLDEST_K3D} or newer is needed"))
        }
        Ok(_) => Check::ok("k3d", path.to_string()),
    };
    vec![k3d.fix(INSTALL), docker()]
}

fn docker() -> Check {
    let Err(error) = list(Limit::Query) else { return Check::ok("Docker", "answers") };
    let cause = programs::last_lines(&error.to_string(), 1);
    if child::was_cut_short(&error) {
        return Check::new(State::Fail, "Docker", cause);
    }
    let check = Check::new(State::Fail, "Docker", format!("start Docker, and let this user reach it: {cause}"));
    if cause.contains(NO_ACCESS_TO_DOCKER) {
        check.fix(format!("{} && newgrp docker", sudo("usermod -aG docker \"$(id -un)\"")))
    } else if cfg!(target_os = "macos") {
        check.fix("open -a Docker")
    } else if programs::find("dockerd").is_none() {
        check
    } else if programs::has_systemd() {
        check.fix(sudo("systemctl start docker"))
    } else {
        check.fix(sudo("service docker start"))
    }
}
