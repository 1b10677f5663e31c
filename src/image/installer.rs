//! Runs uv or pip, so that both take a list in the same way.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{
    inputs::{Inputs, with_variables},
    python::Python,
    requirements::{Requirements, normalized_name},
};
use crate::sys::{
    child::{self, Limit},
    invocation, programs,
    progress::Activity,
};

/// `--only-binary` does not hold for a dependency that a wheel names by a URL. To build that, pip starts Python again.
pub(super) const PIP_THAT_CANNOT_BUILD: &str = "import runpy, sys
def refuse(event, arguments):
    if event == 'subprocess.Popen' and arguments[0] == sys.executable:
        sys.exit('ERROR: a dependency is not a wheel, and building it would run its code')
sys.addaudithook(refuse)
runpy.run_module('pip', run_name='__main__', alter_sys=True)";
const SHOWN_LINES: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("a package has no wheel")]
pub(super) struct NeedsBuilding;

pub(super) struct Installation<'a> {
    pub(super) requirements: &'a Requirements,
    pub(super) inputs: &'a Inputs,
    pub(super) python: &'a Python,
    /// An empty folder to work in.
    pub(super) scratch: &'a Path,
}

#[derive(Deserialize)]
pub(super) struct Outdated {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) latest_version: String,
    pub(super) latest_filetype: String,
}

impl Installation<'_> {
    /// What `install` fills. With `--target`, both installers would misplace a wheel's data.
    pub(super) fn prefix(&self) -> PathBuf {
        self.scratch.join("packages")
    }

    fn is_uv(&self) -> bool {
        self.inputs.installer.uv.is_some()
    }

    pub(super) fn install(&self, step: &Activity) -> Result<()> {
        let mut command = self.command("install")?;
        command.args(["--only-binary", ":all:", "--prefix"]).arg(self.prefix());
        if self.is_uv() {
            command.arg("--compile-bytecode");
        } else {
            command.args(["--ignore-installed", "--no-user", "--no-warn-conflicts", "--no-warn-script-location"]);
            command.arg("--progress-bar=off").arg("--log").arg(self.scratch.join("details"));
        }
        // In files, since a line may hold a login.
        for (kind, lines) in
            [("requirement", self.requirements.text()), ("constraint", self.requirements.constraints())]
        {
            if !lines.is_empty() {
                let file = self.scratch.join(format!("{kind}s.txt"));
                fs::write(&file, lines)?;
                command.arg(format!("--{kind}")).arg(file);
            }
        }
        let log = self.scratch.join("log");
        let log_file = File::create(&log)?;
        command.stdout(log_file.try_clone()?).stderr(log_file);
        let credentials = &self.inputs.credentials;
        let last_lines = |count| {
            let text = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
            credentials.removed_from(&programs::last_lines(&text, count))
        };

        let (is_running, has_ended) = mpsc::channel::<()>();
        let status = std::thread::scope(|scope| {
            scope.spawn(move || {
                while has_ended.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                    step.detail(&format!("{:.100}", last_lines(1).trim()));
                }
            });
            let status = child::status(&mut command, Limit::Work);
            drop(is_running);
            status
        })?;
        let logs = || ["log", "details"].map(|name| fs::read(self.scratch.join(name)).unwrap_or_default()).concat();
        ensure!(status.success() || !lacks_only_a_wheel(&String::from_utf8_lossy(&logs())), NeedsBuilding);
        ensure!(
            status.success(),
            "check the names, that each is there for Python {} on this machine, and your index settings. The installer said:\n{}",
            self.python.version,
            last_lines(SHOWN_LINES)
        );
        Ok(())
    }

    /// Of the installed packages, which lie in these `folders`. It reads only the indexes' lists, and builds nothing.
    pub(super) fn outdated(&self, folders: &BTreeSet<&Path>) -> Result<Vec<Outdated>> {
        let mut command = self.command("list")?;
        command.args(["--outdated", "--format", "json"]);
        if self.is_uv() {
            command.arg("--prefix").arg(self.prefix());
        } else {
            command.args(folders.iter().flat_map(|folder| ["--path".as_ref(), *folder]));
        }
        if !self.requirements.option(&["--no-index"]).is_empty() {
            command.arg("--no-index");
        }
        // It reads no list, and a URL may hold a login.
        let installer = if self.is_uv() { "UV" } else { "PIP" };
        for (variable, names) in [
            ("INDEX_URL", &["-i", "--index-url"][..]),
            ("EXTRA_INDEX_URL", &["--extra-index-url"]),
            ("FIND_LINKS", &["-f", "--find-links"]),
        ] {
            let separator = if self.is_uv() && variable == "FIND_LINKS" { "," } else { " " };
            let urls = self.requirements.option(names).join(separator);
            if !urls.is_empty() {
                command.env(format!("{installer}_{variable}"), with_variables(&urls));
            }
        }
        Ok(serde_json::from_slice(&child::output(&mut command, Limit::Query)?.stdout)?)
    }

    fn command(&self, verb: &str) -> Result<Command> {
        let mut command = match &self.inputs.installer.uv {
            Some(uv) => self.uv(uv, verb),
            None => self.pip(verb)?,
        };
        // Their own caches go by a wheel's URL or path, and would give what another login was sent, or what lay there before.
        if self.inputs.credentials.are_given || self.inputs.has_local_wheels() {
            command.arg("--no-cache-dir");
        }
        command.current_dir(&self.requirements.folder).env("TMPDIR", self.scratch).stdin(Stdio::null());
        Ok(command)
    }

    fn uv(&self, uv: &Path, verb: &str) -> Command {
        let mut uv = Command::new(uv);
        uv.args(["pip", verb, "--color", "never", "--python"]).arg(&self.python.interpreter);
        // A secret that is broken over two lines would not be found.
        uv.env("UV_NO_WRAP", "1");
        // It passes over these two in a list.
        if !self.requirements.option(&["--pre"]).is_empty() {
            uv.env("UV_PRERELEASE", "allow");
        }
        for host in self.requirements.option(&["--trusted-host"]) {
            uv.arg(format!("--allow-insecure-host={host}"));
        }
        uv
    }

    fn pip(&self, verb: &str) -> Result<Command> {
        ensure!(
            self.python.pip.is_some(),
            "neither uv nor pip is installed; `{}` installs pip",
            invocation::plain("doctor --setup-script | bash")
        );
        let mut pip = Command::new(&self.python.interpreter);
        pip.args(["-I", "-u", "-c", PIP_THAT_CANNOT_BUILD, verb, "--no-input", "--disable-pip-version-check"]);
        pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_ROOT_USER_ACTION", "ignore");
        Ok(pip)
    }
}

/// Neither installer has a code for that, so these are all of their words that are read.
fn lacks_only_a_wheel(log: &str) -> bool {
    let after = |start: &'static str| log.split(start).skip(1).map(normalized_name);
    let has_source = |missing: String| after("No sources permitted for ").any(|name| name == missing);
    let of_uv = ["building from source is disabled", "building source distributions is disabled", "no usable wheels"];
    let is_said = |words: &&str| log.to_lowercase().contains(words);
    after("No matching distribution found for ").any(has_source)
        || of_uv.iter().any(is_said)
        || log.contains("ERROR: a dependency is not a wheel")
}
