//! All that decides what installing a list of packages gives, as far as this machine can tell without asking an index.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;

use super::{
    credentials,
    credentials::Credentials,
    python::Python,
    requirements::{LINE_ENDS, Requirements, split_option},
    settings::{Installer, Setting, in_home, text_of},
};
use crate::sys::{
    digest::{sha256, sha256_of_file},
    state::entries_of,
    variables::variable,
};

pub(super) struct Inputs {
    pub(super) installer: Installer,
    pub(super) credentials: Credentials,
    /// It differs if any input does, and gives no credential away.
    pub(super) digest: String,
    files: BTreeSet<PathBuf>,
}

impl Inputs {
    pub(super) fn read(requirements: &Requirements, python: &Python) -> Result<Self> {
        let installer = Installer::choose(python, &requirements.folder);
        let mut record = Record { folder: requirements.folder.clone(), ..Record::default() };
        // The system's release decides which wheels fit.
        let system = text_of("/etc/os-release".as_ref()).unwrap_or_default();
        let release =
            Vec::from_iter(system.lines().filter(|it| it.starts_with("ID=") || it.starts_with("VERSION_ID=")));
        record.note("system", &format!("{} {release:?}", std::env::consts::ARCH));
        record.note("python", &format!("{} {:?} {:?}", python.version, python.interpreter, python.packages));
        record.note("installer", if installer.uv.is_some() { "uv" } else { "pip" });
        record.add_list(&requirements.text(), None);
        record.note("constraints", "");
        record.add_list(&requirements.constraints(), None);
        for setting in &installer.settings {
            record.add(setting);
        }
        for setting in credentials::for_hosts_in(&record.text) {
            record.add(&setting);
        }
        let key = if record.credentials.are_given { credentials::users_key()? } else { "" };
        let digest = sha256(key.to_owned() + &record.text);
        Ok(Self { installer, credentials: record.credentials, digest, files: record.files })
    }

    pub(super) fn has_local_wheels(&self) -> bool {
        self.files.iter().any(|file| is_wheel(file))
    }

    /// A wheel can name another by a path, which no list or setting shows.
    pub(super) fn require_known(&self, url: &str) -> Result<()> {
        let Some(wheel) = local_path(url, Path::new("/")).and_then(|path| path.canonicalize().ok()) else {
            return Ok(());
        };
        ensure!(
            self.files.contains(&wheel),
            "a package needs the file {}; add it to the list as `NAME @ file://PATH`, so that a change of it is seen",
            wheel.display()
        );
        Ok(())
    }
}

/// The inputs as text. A file counts by its name and content, so that two checkouts of one project are alike.
#[derive(Default)]
struct Record {
    text: String,
    credentials: Credentials,
    /// Where the installer runs.
    folder: PathBuf,
    files: BTreeSet<PathBuf>,
}

impl Record {
    fn note(&mut self, name: &str, value: &str) {
        self.text += &format!("{name} {} {value}\n", value.len());
    }

    /// In the format of a requirements file.
    fn add_list(&mut self, text: &str, file: Option<&Path>) {
        for line in self.expanded(text).split(LINE_ENDS).map(str::trim).filter(|line| !line.is_empty()) {
            let (option, value) = split_option(line);
            let setting = match option {
                "-f" => Setting::new("--find-links", value, file),
                "-i" => Setting::new("--index-url", value, file),
                "-r" | "-c" => Setting::new("--requirement", value, file),
                _ if option.starts_with("--") => Setting::new(option, value, file),
                _ => Setting::new("package", line, file),
            };
            self.add(&setting);
        }
    }

    /// Only uv knows `PROJECT_ROOT`.
    fn expanded(&mut self, text: &str) -> String {
        variables_in(text).for_each(|(_, value)| self.credentials.add(&value));
        with_variables(text).replace("file:///${PROJECT_ROOT}", "file:.").replace("${PROJECT_ROOT}", ".")
    }

    fn add(&mut self, setting: &Setting) {
        let is_only_a_place = setting.is_about(&["find-links"]) && !setting.value.to_lowercase().contains("http");
        self.note(&setting.name, if is_only_a_place { "" } else { &setting.value });
        self.credentials.find_in(setting);
        let folders = Vec::from_iter(setting.folder.iter().chain([&self.folder]).cloned());
        for word in possible_paths(&setting.value) {
            for path in folders.iter().filter_map(|folder| local_path(word, folder)) {
                self.add_path(setting, &path);
            }
        }
    }

    fn add_path(&mut self, setting: &Setting, path: &Path) {
        if setting.is_about(&["index"]) {
            self.add_wheels(path, 2);
        } else if setting.is_about(&["find-links"]) {
            self.add_wheels(path, 1);
        } else if setting.is_about(&["constraint", "requirement", "override", "exclude"]) && !is_wheel(path) {
            if self.add_file(path) {
                self.add_list(&text_of(path).unwrap_or_default(), Some(path));
            }
        } else if is_package(path) || setting.is_about(&["client-cert"]) {
            self.add_file(path);
        }
    }

    /// A wheel, a page of links to wheels, or a folder of those, down to `depth` folders.
    fn add_wheels(&mut self, path: &Path, depth: usize) {
        if path.is_dir() && depth > 0 {
            for entry in entries_of(path) {
                self.add_wheels(&entry, depth - 1);
            }
        } else if is_package(path) {
            self.add_file(path);
        } else if path.extension().is_some_and(|it| it == "html" || it == "htm") {
            let page = text_of(path).unwrap_or_default();
            let links =
                page.split("href=").skip(1).filter_map(|rest| rest.split(['"', '\'', '>']).find(|it| !it.is_empty()));
            for link in links.filter(|link| [".whl", ".tar.gz", ".zip"].iter().any(|ending| link.contains(ending))) {
                self.note("link", link);
                self.credentials.find_in(&Setting::new("link", link, None));
                if let Some(wheel) = local_path(&percent_decode_str(link).decode_utf8_lossy(), &path.with_file_name(""))
                {
                    self.add_file(&wheel);
                }
            }
        }
    }

    /// Returns whether it is a file, and was not there yet.
    fn add_file(&mut self, path: &Path) -> bool {
        let is_new = path.is_file() && self.files.insert(path.canonicalize().unwrap_or(path.into()));
        if is_new {
            // The installer can have nothing of one that cannot be read.
            let digest = sha256_of_file(path).unwrap_or_default();
            self.note("file", &format!("{:?} {digest}", path.file_name()));
        }
        is_new
    }
}

/// The name and the value of each `${NAME}` that is set.
fn variables_in(text: &str) -> impl Iterator<Item = (&str, String)> {
    let names = text.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
    names.filter_map(|(name, _)| Some((name, variable(name)?)))
}

/// With each of those replaced, as both installers do in a list.
pub(super) fn with_variables(text: &str) -> String {
    variables_in(text).fold(text.into(), |text, (name, value)| text.replace(&format!("${{{name}}}"), &value))
}

fn is_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "whl")
}

fn is_package(path: &Path) -> bool {
    is_wheel(path) || [".tar.gz", ".zip"].iter().any(|ending| path.to_string_lossy().ends_with(ending))
}

/// Whichever way the installer splits the value, its parts are among these. One too many does no harm.
fn possible_paths(value: &str) -> BTreeSet<&str> {
    let mut words = vec![value];
    for separators in [&[','][..], &[' ', '\t', '\n'], &[';'], &['"', '\'']] {
        words.extend(value.split(separators));
    }
    // As in `name @ path` and `name=path`.
    let after_names = Vec::from_iter(words.iter().filter_map(|word| Some(word.split_once(['@', '='])?.1)));
    words.into_iter().chain(after_names).map(str::trim).filter(|word| !word.is_empty()).collect()
}

pub(super) fn local_path(word: &str, folder: &Path) -> Option<PathBuf> {
    let word = word.split_once(".whl#").map_or(word.into(), |(name, _hash)| format!("{name}.whl"));
    if let Some(path) = ["file://localhost", "file://", "file:"].iter().find_map(|start| word.strip_prefix(start)) {
        return Some(folder.join(&*percent_decode_str(path).decode_utf8_lossy()));
    }
    (!word.contains("://")).then(|| word.strip_prefix("~/").map_or_else(|| folder.join(&word), in_home))
}
