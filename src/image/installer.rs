//! Installs wheels into a folder with uv or pip, under the user's own index settings.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{python::Python, requirements::Requirements};
use crate::{
    host::{invocation, programs},
    process::{
        child::{self, Limit},
        environment::variable,
        progress::Activity,
    },
};

/// `--only-binary` does not hold for a dependency that a wheel names by a URL. To build that, pip starts Python again.
const PIP_THAT_CANNOT_BUILD: &str = "import runpy, sys
def refuse(event, arguments):
    if event == 'subprocess.Popen' and arguments[0] == sys.executable:
        sys.exit('ERROR: a dependency is not a wheel, and building it would run its code on this machine')
sys.addaudithook(refuse)
runpy.run_module('pip', run_name='__main__', alter_sys=True)";
const UV_INDEX_VARIABLES: [&str; 6] =
    ["UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONFIG_FILE"];
const SHOWN_LINES: usize = 8;

/// Works in `scratch`, and fills `target`.
pub(super) fn install(
    requirements: &Requirements,
    python: &Python,
    scratch: &Path,
    target: &Path,
    step: &Activity,
) -> Result<()> {
    // In a file, since a line may hold a login.
    let list = scratch.join("requirements.txt");
    fs::write(&list, requirements.text())?;
    let log = scratch.join("log");
    let log_file = File::create(&log)?;
    let mut command = installer(python)?;
    command.args(["--only-binary", ":all:", "--target"]).arg(target).arg("--requirement").arg(&list);
    command.current_dir(&requirements.folder).env("TMPDIR", scratch);
    command.stdin(Stdio::null()).stdout(log_file.try_clone()?).stderr(log_file);
    let read_log = || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();

    let (is_running, has_ended) = mpsc::channel::<()>();
    let status = std::thread::scope(|scope| {
        scope.spawn(move || {
            while has_ended.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                step.detail(&format!("{:.100}", without_logins(programs::last_lines(&read_log(), 1).trim())));
            }
        });
        let status = child::status(&mut command, Limit::Work);
        drop(is_running);
        status
    })?;
    ensure!(
        status.success(),
        "check the names, that each has a wheel for Python {} on this machine, and your index settings. The installer said:\n{}",
        python.version,
        without_logins(&programs::last_lines(&read_log(), SHOWN_LINES))
    );
    Ok(())
}

/// uv is quicker, but reads none of pip's settings, and must not pass over an index that only those name.
fn installer(python: &Python) -> Result<Command> {
    let pip = |arguments: &[&str]| {
        let mut pip = Command::new(&python.interpreter);
        pip.args(["-I", "-u", "-c", PIP_THAT_CANNOT_BUILD]).args(arguments);
        pip
    };
    let pip_names_an_index = || {
        let settings = programs::output(&mut pip(&["config", "list"])).unwrap_or_default();
        let mut names = settings.lines().filter_map(|line| line.split('=').next());
        names.any(|name| name.contains("index") || name.contains("find-links"))
    };
    if let Some(uv) = programs::find("uv")
        && (UV_INDEX_VARIABLES.iter().any(|name| variable(name).is_some()) || !pip_names_an_index())
    {
        let mut uv = Command::new(uv);
        uv.args(["pip", "install", "--compile-bytecode", "--color", "never", "--python"]).arg(&python.interpreter);
        return Ok(uv);
    }
    ensure!(
        python.pip.is_some(),
        "neither uv nor pip is installed; `{}` installs pip",
        invocation::plain("doctor --setup-script | bash")
    );
    let mut pip = pip(&[
        "install",
        "--no-input",
        "--no-user",
        "--no-warn-conflicts",
        "--disable-pip-version-check",
        "--progress-bar=off",
    ]);
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_ROOT_USER_ACTION", "ignore");
    Ok(pip)
}

/// pip hides a password in most of its messages, but not in all.
fn without_logins(text: &str) -> String {
    let hide =
        |word: &str| match word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
            Some((scheme, host)) => format!("{scheme}://****@{host}"),
            None => word.into(),
        };
    text.split_inclusive(char::is_whitespace).map(hide).collect()
}

#[test]
fn a_login_in_a_url_is_hidden() {
    assert_eq!(
        without_logins("no\n'https://me:p@ss@example.com/a' or http://example.com/b"),
        "no\n'https://****@example.com/a' or http://example.com/b"
    );
}
