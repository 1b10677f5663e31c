//! The user's settings for pip and uv, from environment variables and configuration files, and which of the two
//! installs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::python::Python;
use crate::sys::{programs, variables::variable};

const UV_INDEX_VARIABLES: [&str; 6] =
    ["UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONFIG_FILE"];
/// These cannot change what is installed. Any other is taken to, also one that is yet to be invented.
const WITHOUT_EFFECT: &str = "cache-dir no-cache no-cache-dir timeout default-timeout http-timeout retries http-retries \
    progress-bar no-progress no-color quiet verbose log link-mode disable-pip-version-check root-user-action \
    require-virtualenv break-system-packages run-recursion-depth concurrent-downloads concurrent-installs config-file \
    python python-install-dir project-environment tool-dir tool-bin-dir publish-token dev-dependencies default-groups";

pub(super) struct Setting {
    /// In lower case with dashes, after its sections if it is from a file: `find-links`, `global.index-url`.
    pub(super) name: String,
    pub(super) value: String,
    /// That of its file, from which a relative path may start.
    pub(super) folder: Option<PathBuf>,
}

impl Setting {
    pub(super) fn new(name: &str, value: &str, file: Option<&Path>) -> Self {
        let folder = file.and_then(Path::parent).map(PathBuf::from);
        Self { name: name.to_lowercase().replace('_', "-"), value: value.into(), folder }
    }

    pub(super) fn is_about(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }

    fn has_effect(&self) -> bool {
        !WITHOUT_EFFECT.split(' ').any(|name| self.name.rsplit('.').next() == Some(name))
    }
}

pub(super) struct Installer {
    /// `None` for pip.
    pub(super) uv: Option<PathBuf>,
    pub(super) settings: Vec<Setting>,
}

impl Installer {
    /// uv is quicker, but reads none of pip's settings, and must not pass over an index that only those name. `folder`
    /// is where it runs.
    pub(super) fn choose(python: &Python, folder: &Path) -> Self {
        let of_pip = pip_settings(python, folder);
        let needs_pip = python.pip.is_some()
            && of_pip.iter().any(|setting| setting.is_about(&["index", "find-links"]))
            && !UV_INDEX_VARIABLES.iter().any(|name| variable(name).is_some());
        let uv = programs::find("uv").filter(|_| !needs_pip);
        let mut settings = if uv.is_some() { uv_settings(folder) } else { of_pip };
        settings.retain(Setting::has_effect);
        Self { uv, settings }
    }
}

fn variables_after(prefix: &str) -> Vec<Setting> {
    let mut variables = Vec::from_iter(std::env::vars_os().filter(|(_, value)| !value.is_empty()));
    variables.sort();
    let of_installer = variables.iter().filter_map(|(name, value)| Some((name.to_str()?.strip_prefix(prefix)?, value)));
    of_installer.map(|(name, value)| Setting::new(name, &value.to_string_lossy(), None)).collect()
}

pub(super) fn in_home(path: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(path)
}

/// `name` in each of the system's and the user's configuration folders.
fn in_config_folders(name: &str) -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(std::env::split_paths(&variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into())));
    folders.push(variable("XDG_CONFIG_HOME").map_or_else(|| in_home(".config"), PathBuf::from));
    folders.iter().map(|folder| folder.join(name)).collect()
}

/// `None` for one that is not there, or that the installer could not read either.
pub(super) fn text_of(file: &Path) -> Option<String> {
    let bytes = file.is_file().then(|| fs::read(file).ok())??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn pip_settings(python: &Python, folder: &Path) -> Vec<Setting> {
    let mut files = in_config_folders("pip/pip.conf");
    files.extend(["/etc/pip.conf".into(), in_home(".pip/pip.conf"), python.prefix.join("pip.conf")]);
    match variable("PIP_CONFIG_FILE").as_deref() {
        Some("/dev/null") => files.clear(),
        named => files.extend(named.map(|file| folder.join(file))),
    }
    let texts = files.iter().filter_map(|file| text_of(file));
    texts.flat_map(|text| from_ini(&text)).chain(variables_after("PIP_")).collect()
}

/// A line that is indented further than the name before it goes on with that one's value.
fn from_ini(text: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut section = "";
    let mut last_name: Option<(usize, String)> = None;
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((_, name)) = last_name.as_ref().filter(|(of_name, _)| indent > *of_name) {
            settings.push(Setting::new(name, line, None));
        } else if line.starts_with('[') {
            section = line.trim_matches(['[', ']']);
            last_name = None;
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let name = format!("{section}.{}", key.trim());
            settings.push(Setting::new(&name, value.trim(), None));
            last_name = Some((indent, name));
        }
    }
    settings
}

fn uv_settings(folder: &Path) -> Vec<Setting> {
    let mut files = in_config_folders("uv/uv.toml");
    files.push("/etc/uv/uv.toml".into());
    files.extend(variable("UV_CONFIG_FILE").map(|file| folder.join(file)));
    let project = folder.join(variable("UV_PROJECT").or(variable("UV_WORKING_DIR")).unwrap_or_default());
    for above in project.canonicalize().unwrap_or_default().ancestors() {
        files.extend(["uv.toml", "pyproject.toml"].map(|name| above.join(name)));
    }
    // What `uv auth login` stores.
    let data = variable("XDG_DATA_HOME").map_or_else(|| in_home(".local/share"), PathBuf::from);
    let logins = variable("UV_CREDENTIALS_DIR").map_or_else(|| data.join("uv/credentials"), PathBuf::from);
    files.push(logins.join("credentials.toml"));
    files.iter().flat_map(|file| from_toml(file)).chain(variables_after("UV_")).collect()
}

fn from_toml(file: &Path) -> Vec<Setting> {
    let Some(text) = text_of(file) else { return Vec::new() };
    // uv may quote it in its complaint, so its URLs must be known.
    let Ok(whole) = text.parse().map(toml::Value::Table) else { return vec![Setting::new("malformed", &text, None)] };
    if !file.ends_with("pyproject.toml") {
        return flattened("uv", &whole, file);
    }
    whole.get("tool").and_then(|tools| tools.get("uv")).map_or_else(Vec::new, |uv| flattened("uv", uv, file))
}

fn flattened(name: &str, value: &toml::Value, file: &Path) -> Vec<Setting> {
    match value {
        toml::Value::Table(table) => {
            table.iter().flat_map(|(key, value)| flattened(&format!("{name}.{key}"), value, file)).collect()
        }
        toml::Value::Array(values) => values.iter().flat_map(|value| flattened(name, value, file)).collect(),
        toml::Value::String(text) => vec![Setting::new(name, text, Some(file))],
        other => vec![Setting::new(name, &other.to_string(), None)],
    }
}
