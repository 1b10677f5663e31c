//! A list of packages for the pip of a sandbox, with the user's index settings and all that they lead to.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use url::Url;

use super::{
    credentials::Credentials,
    inputs::{Inputs, local_path, with_variables},
    installer::PIP_THAT_CANNOT_BUILD,
    python::Python,
    requirements::Requirements,
    settings::Setting,
};
use crate::sys::{programs, proxy};

/// A file of this machine has its own path below this, once it is uploaded.
pub(crate) const UPLOADS: &str = "/tmp/.k3d-gpu-packages";
/// In memory, so that no layer holds them.
const LISTS: [&str; 2] = ["/dev/shm/requirements.txt", "/dev/shm/constraints.txt"];
const DEFAULT_HOSTS: &str =
    "from pip._internal.models.index import PyPI as it; print(it.netloc, it.file_storage_domain)";
/// `$0` is Python that runs pip.
const INSTALL: &str = r#"python=$(command -v python3 || command -v python) ||
  { echo "the image has no Python; choose one that has, or install python3 and pip in setup" >&2; exit 1; }
PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 "$python" -c "$0" \
  install --no-input --no-cache-dir --progress-bar=off "$@"
code=$?; rm -f /dev/shm/requirements.txt /dev/shm/constraints.txt; exit $code"#;
const PIP: &str = "import runpy, sys; del sys.path[0]; runpy.run_module('pip', run_name='__main__', alter_sys=True)";

pub(crate) struct PipInstall {
    /// The requirements after the settings, and the constraints. They may hold logins and `${VARIABLES}`.
    lists: [String; 2],
    credentials: Credentials,
    /// The name under which a sandbox reaches this machine.
    machine: &'static str,
    /// Each `HOST:PORT` that pip must reach, but for this machine's.
    pub(crate) hosts: BTreeSet<String>,
    pub(crate) host_ports: BTreeSet<u16>,
    pub(crate) uploads: BTreeSet<PathBuf>,
    certificates: Option<PathBuf>,
}

pub(crate) struct PipCommand {
    pub(crate) words: Vec<String>,
    pub(crate) files: BTreeMap<String, String>,
}

/// As lines of a requirements file. pip and uv have names of their own for each.
fn as_options(setting: &Setting, folder: &Path) -> Vec<String> {
    let is_on = ["1", "true", "yes", "on", "allow"].contains(&setting.value.to_lowercase().as_str());
    let option = match setting.name.rsplit('.').next().unwrap_or_default() {
        "index-url" | "default-index" => "--index-url",
        "extra-index-url" | "index" => "--extra-index-url",
        "url" if setting.is_about(&["index"]) => "--extra-index-url",
        "find-links" => "--find-links",
        "trusted-host" | "insecure-host" | "allow-insecure-host" => "--trusted-host",
        "no-index" if is_on => return vec!["--no-index".into()],
        "pre" | "prerelease" if is_on => return vec!["--pre".into()],
        _ => return Vec::new(),
    };
    let as_url = |word: &str| {
        let path =
            local_path(word, setting.folder.as_deref().unwrap_or(folder)).and_then(|path| path.canonicalize().ok());
        path.and_then(|path| Url::from_file_path(path).ok()).map_or(word.into(), String::from)
    };
    let values = setting.value.split([' ', '\t', '\n', ',']).filter(|word| !word.is_empty());
    values.map(|value| format!("{option} {}", as_url(value))).collect()
}

/// Also from `--option=URL` and `name@URL`.
fn url_in(word: &str) -> Option<(&str, Url)> {
    let start = word[..word.find("://")?].rfind(['=', '@']).map_or(0, |sign| sign + 1);
    Some((&word[..start], word[start..].parse().ok()?))
}

impl PipInstall {
    pub(crate) fn new(requirements: &Requirements, machine: &'static str) -> Result<Self> {
        let python = Python::of_host()?;
        let Inputs { installer, credentials, .. } = Inputs::read(requirements, &python)?;
        let options = installer.settings.iter().flat_map(|setting| as_options(setting, &requirements.folder));
        let lists =
            [String::from_iter(options.map(|line| line + "\n")) + &requirements.text(), requirements.constraints()];
        let certificates = installer.settings.iter().rfind(|setting| setting.name.rsplit('.').next() == Some("cert"));
        let certificates = certificates.and_then(|setting| Path::new(&setting.value).canonicalize().ok());
        let (mut hosts, mut host_ports) = (BTreeSet::new(), BTreeSet::new());
        let mut uploads = BTreeSet::from_iter(certificates.clone());
        for (_, url) in with_variables(&lists.concat()).split_whitespace().filter_map(url_in) {
            match (url.host_str(), url.port_or_known_default().unwrap_or(443)) {
                (None, _) => uploads.extend(url.to_file_path().ok().filter(|path| path.exists())),
                (Some(host), port) if proxy::is_this_machine(host) => drop(host_ports.insert(port)),
                (Some(host), port) => drop(hosts.insert(format!("{host}:{port}"))),
            }
        }
        // A mirror of the default index often leaves the files where they are.
        if !lists[0].lines().any(|line| line == "--no-index") {
            let of_pip = programs::output(Command::new(&python.interpreter).args(["-I", "-c", DEFAULT_HOSTS]));
            hosts.extend(of_pip.unwrap_or_default().split_whitespace().map(|host| format!("{host}:443")));
        }
        Ok(Self { lists, credentials, machine, hosts, host_ports, uploads, certificates })
    }

    pub(crate) fn has_logins(&self) -> bool {
        self.credentials.are_given
    }

    pub(crate) fn without_secrets(&self, output: &str) -> String {
        self.credentials.removed_from(output)
    }

    /// It runs no package's code, and so may have the user's logins.
    pub(crate) fn of_wheels(&self) -> PipCommand {
        let pip = format!("import sys; del sys.path[0]\n{PIP_THAT_CANNOT_BUILD}");
        self.command(&pip, &["--only-binary", ":all:"], |list| self.for_sandbox(&with_variables(list), true))
    }

    /// A package's own code runs, so it gets none.
    pub(crate) fn building(&self) -> PipCommand {
        self.command(PIP, &[], |list| self.for_sandbox(list, false))
    }

    fn command(&self, pip: &str, flags: &[&str], fit: impl Fn(&str) -> String) -> PipCommand {
        let own = ["sh", "-c", INSTALL, pip, "-r", LISTS[0], "-c", LISTS[1], "--trusted-host", self.machine];
        let mut words = Vec::from_iter(own.iter().chain(flags).map(ToString::to_string));
        words.extend(self.certificates.iter().map(|file| format!("--cert={UPLOADS}{}", file.display())));
        PipCommand {
            words,
            files: LISTS.into_iter().zip(&self.lists).map(|(path, list)| (path.into(), fit(list))).collect(),
        }
    }

    fn for_sandbox(&self, list: &str, keeps_logins: bool) -> String {
        let fit = |word: &str| {
            let Some((before, mut url)) = url_in(word) else { return word.to_owned() };
            // None of these can fail for a URL that has a host.
            match url.host_str() {
                None => url.set_path(&format!("{UPLOADS}{}", url.path())),
                Some(host) if proxy::is_this_machine(host) => drop(url.set_host(Some(self.machine))),
                Some(_) => {}
            }
            if !keeps_logins && url.scheme().contains("http") {
                let _ = (url.set_username(""), url.set_password(None), url.set_query(None));
            }
            format!("{before}{url}")
        };
        list.lines().map(|line| Vec::from_iter(line.split(' ').map(fit)).join(" ") + "\n").collect()
    }
}

#[test]
fn a_list_leads_to_the_same_places_from_a_sandbox_and_a_build_gets_no_login() {
    let folder = tempfile::tempdir().unwrap();
    let wheels = folder.path().canonicalize().unwrap();
    let list = "--no-index\n--extra-index-url=http://me:s3cret@127.0.0.1:8080/simple\n-f .\na @ https://example.com/a.tar.gz?key=s3cret";
    std::fs::write(wheels.join("r.txt"), list).unwrap();
    let mut requirements = Requirements::default();
    requirements.add_file(&wheels.join("r.txt")).unwrap();
    let install = PipInstall::new(&requirements, "machine.test").unwrap();
    assert!(
        install.host_ports.contains(&8080)
            && install.hosts.contains("example.com:443")
            && install.uploads.contains(&wheels)
    );
    assert!(install.of_wheels().files[LISTS[0]].contains("=http://me:s3cret@machine.test:8080/simple\n"));
    let expected = format!(
        "--extra-index-url=http://machine.test:8080/simple\n--find-links file://{UPLOADS}{}\na @ https://example.com/a.tar.gz\n",
        wheels.display()
    );
    assert!(install.building().files[LISTS[0]].ends_with(&expected));
}
