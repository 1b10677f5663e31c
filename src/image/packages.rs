//! The built-in image with a layer of Python packages on top, which uv or pip installs under the user's index settings.

use std::{
    fs,
    fs::File,
    path::Path,
    process::{Command, Stdio},
    sync::{mpsc, mpsc::RecvTimeoutError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    archive::Image, builtin::Builtin, cache, credentials, inputs::Inputs, layer::LayerWriter, python::Python,
    requirements::Requirements,
};
use crate::{
    finding::reworded,
    sys::{child, child::Limit, invocation, programs, progress::Activity},
};

/// `--only-binary` does not hold for a dependency that a wheel names by a URL. To build that, pip starts Python again.
const PIP_THAT_CANNOT_BUILD: &str = "import runpy, sys
def refuse(event, arguments):
    if event == 'subprocess.Popen' and arguments[0] == sys.executable:
        sys.exit('ERROR: a dependency is not a wheel, and building it would run its code on this machine')
sys.addaudithook(refuse)
runpy.run_module('pip', run_name='__main__', alter_sys=True)";
const SHOWN_LINES: usize = 8;

/// Known without installing anything, so that unchanged inputs cost little.
pub(crate) fn image_name(requirements: &Requirements) -> Result<String> {
    let base = Builtin::of_this_binary()?.runtime;
    Ok(format!("{base}-{:.24}", digest_of(requirements, &Python::of_host()?)?))
}

fn digest_of<'a>(requirements: &'a Requirements, python: &Python) -> Result<&'a str> {
    if let Some(digest) = requirements.digest.get() {
        return Ok(digest);
    }
    let digest = Inputs::read(requirements, python)?.digest;
    Ok(requirements.digest.get_or_init(|| digest))
}

/// `pool` names it in the progress.
pub(crate) fn image(pool: &str, requirements: &Requirements) -> Result<Image> {
    let python = Python::of_host()?;
    // The base is not in the key, so an update of k3d-gpu or of the system keeps the packages and their versions.
    let layer = cache::layer(cache::PACKAGES, digest_of(requirements, &python)?, |layer| {
        let step = Activity::start(format!("installing the packages of pool {pool}"));
        install_into(layer, requirements, &python, &step)?;
        step.done();
        Ok(())
    });
    let layer =
        layer.map_err(|error| reworded(error, |why| format!("cannot install the packages of pool {pool}: {why}")))?;
    let [_, _, mut image] = Builtin::of_this_binary()?.images()?;
    image.name = image_name(requirements)?;
    image.layers.push(layer);
    Ok(image)
}

fn install_into(layer: &mut LayerWriter, requirements: &Requirements, python: &Python, step: &Activity) -> Result<()> {
    let scratch = cache::scratch().context("cannot create a temporary folder; check TMPDIR")?;
    let target = scratch.path().join("packages");
    run_installer(requirements, &Inputs::read(requirements, python)?, python, scratch.path(), &target, step)?;
    step.detail("packing them");
    let inputs = Inputs::read(requirements, python)?;
    ensure!(
        inputs.digest == digest_of(requirements, python)?,
        "a wheel or a setting changed meanwhile; run this again"
    );
    for url in credentials::remove_urls(&target)? {
        inputs.require_known(&url)?;
    }
    let scripts = target.join("bin");
    layer.copy_tree(&scripts, Path::new("/usr/local/bin"), |_| true)?;
    layer.copy_tree(&target, &python.packages, |path| path != scripts)
}

/// Works in `scratch`, and fills `target`.
fn run_installer(
    requirements: &Requirements,
    inputs: &Inputs,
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
    let mut command = command_for(inputs, python)?;
    command.args(["--only-binary", ":all:", "--target"]).arg(target).arg("--requirement").arg(&list);
    command.current_dir(&requirements.folder).env("TMPDIR", scratch);
    command.stdin(Stdio::null()).stdout(log_file.try_clone()?).stderr(log_file);
    let last_lines = |count| {
        let text = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        inputs.credentials.removed_from(&programs::last_lines(&text, count))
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
    ensure!(
        status.success(),
        "check the names, that each has a wheel for Python {} on this machine, and your index settings. The installer said:\n{}",
        python.version,
        last_lines(SHOWN_LINES)
    );
    Ok(())
}

fn command_for(inputs: &Inputs, python: &Python) -> Result<Command> {
    let mut command = match &inputs.installer.uv {
        Some(uv) => uv_install(uv, python),
        None => pip_install(python)?,
    };
    // Their own caches go by a wheel's URL or path, and would give what another login was sent, or what lay there before.
    if inputs.credentials.are_given || inputs.has_local_wheels() {
        command.arg("--no-cache-dir");
    }
    Ok(command)
}

fn uv_install(uv: &Path, python: &Python) -> Command {
    let mut uv = Command::new(uv);
    uv.args(["pip", "install", "--compile-bytecode", "--color", "never", "--python"]).arg(&python.interpreter);
    // A secret that is broken over two lines would not be found.
    uv.env("UV_NO_WRAP", "1");
    uv
}

fn pip_install(python: &Python) -> Result<Command> {
    ensure!(
        python.pip.is_some(),
        "neither uv nor pip is installed; `{}` installs pip",
        invocation::plain("doctor --setup-script | bash")
    );
    let mut pip = Command::new(&python.interpreter);
    pip.args(["-I", "-u", "-c", PIP_THAT_CANNOT_BUILD, "install", "--no-input", "--no-user", "--no-warn-conflicts"]);
    pip.args(["--disable-pip-version-check", "--progress-bar=off"]);
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_ROOT_USER_ACTION", "ignore");
    Ok(pip)
}
