//! The credentials that an installer is given, and keeping them out of its output, its files and an image's name.

use std::{
    collections::BTreeSet,
    fs,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

use super::{
    layer::files_below,
    settings::{Setting, in_home, text_of},
};
use crate::sys::{digest::sha256, state, variables::variable};

const HIDDEN: &str = "****";
/// A shorter text is hidden only as a part of a URL, since it would turn up in other words.
const SHORTEST_SECRET: usize = 5;
const KEY_FILE: &str = "image-key";
/// In these an installer records the URL that a wheel came from.
const RECORDS_OF_URLS: [&str; 2] = ["direct_url.json", "provenance_url.json"];

#[derive(Default)]
pub(super) struct Credentials {
    /// Whether an index may answer this user otherwise than another.
    pub(super) are_given: bool,
    secrets: BTreeSet<String>,
}

impl Credentials {
    pub(super) fn find_in(&mut self, setting: &Setting) {
        self.are_given |= setting.is_about(&["username", "keyring", "client-cert"]);
        if setting.is_about(&["password", "token"]) {
            self.add(&setting.value);
        }
        for url in setting.value.split([' ', '\t', '\n', '"']).filter_map(UrlParts::of) {
            self.are_given |= !url.login.is_empty() || !url.query.is_empty();
            let values = url.query.split('&').filter_map(|pair| pair.rsplit('=').find(|part| !part.is_empty()));
            url.login.splitn(2, ':').chain(values).for_each(|secret| self.hide(secret));
            // Some hosts take a token as a folder of the path.
            let folders = url.path.split('/').filter(|part| *part != "simple" && !part.contains(".whl"));
            folders.for_each(|folder| self.hide(&format!("/{folder}")));
        }
    }

    pub(super) fn add(&mut self, secret: &str) {
        self.are_given = true;
        self.hide(secret);
    }

    fn hide(&mut self, secret: &str) {
        let forms = [secret.into(), percent_decode_str(secret).decode_utf8_lossy().into_owned()];
        self.secrets.extend(forms.into_iter().filter(|form: &String| form.len() >= SHORTEST_SECRET));
    }

    /// Installers hide a password in most of their messages, and a token in few.
    pub(super) fn removed_from(&self, text: &str) -> String {
        let mut text = String::from_iter(text.split_inclusive(char::is_whitespace).map(without_login_and_query));
        let mut secrets = Vec::from_iter(&self.secrets);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets {
            let slash = if secret.starts_with('/') { "/" } else { "" };
            text = text.replace(secret, &format!("{slash}{HIDDEN}"));
        }
        text
    }
}

/// Taken apart by hand, since one that is malformed holds a login too.
struct UrlParts<'a> {
    login: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> UrlParts<'a> {
    fn of(word: &'a str) -> Option<Self> {
        let (_, rest) = word.split_once("://").filter(|(scheme, _)| !scheme.ends_with("file"))?;
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let rest = rest.split('#').next()?;
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        Some(Self { login, path: place.split_once('/').map_or("", |(_, path)| path), query: query.trim_end() })
    }
}

/// Also for a URL that the user did not write, as after a redirect.
fn without_login_and_query(word: &str) -> String {
    let Some(UrlParts { login, query, .. }) = UrlParts::of(word) else { return word.into() };
    let mut word = word.to_owned();
    if !login.is_empty() {
        word = word.replacen(&format!("://{login}@"), &format!("://{HIDDEN}@"), 1);
    }
    if !query.is_empty() {
        word = word.replacen(&format!("?{query}"), &format!("?{HIDDEN}"), 1);
    }
    word
}

/// What both installers add to a request by themselves: a login from `.netrc`, and a client certificate.
pub(super) fn for_hosts_in(settings: &str) -> Vec<Setting> {
    let settings = settings.to_lowercase();
    if !settings.contains("http://") && !settings.contains("https://") {
        return Vec::new();
    }
    let mut found = Vec::from_iter(variable("SSL_CLIENT_CERT").map(|file| Setting::new("client-cert", &file, None)));
    let netrc = text_of(&variable("NETRC").map_or_else(|| in_home(".netrc"), PathBuf::from)).unwrap_or_default();
    let mut words = netrc.split_whitespace();
    let mut applies = false;
    while let Some(word) = words.next() {
        match word {
            "machine" => applies = words.next().is_some_and(|host| settings.contains(&host.to_lowercase())),
            "default" => applies = true,
            "login" | "password" | "account" => {
                let value = words.next().filter(|_| applies);
                found.extend(value.map(|value| Setting::new("password", value, None)));
            }
            // The rest of a password with spaces.
            _ => found.extend(applies.then(|| Setting::new("password-part", word, None))),
        }
    }
    found
}

/// A random text that only this user has. Hashed with credentials, it keeps others from testing guesses against the hash.
/// One that cannot be stored holds for this run, and the next installs again.
pub(super) fn users_key() -> Result<&'static str> {
    static KEY: OnceLock<String> = OnceLock::new();
    let mut random = [0; 32];
    File::open("/dev/urandom").and_then(|mut file| file.read_exact(&mut random)).context("cannot read /dev/urandom")?;
    Ok(KEY.get_or_init(|| {
        let files = [state::state_folder().ok(), state::cache_folder()].map(|folder| Some(folder?.join(KEY_FILE)));
        let mut stored = files.iter().flatten().filter_map(|file| state::read_trusted(file).ok()?);
        stored.find(|key| !key.is_empty()).unwrap_or_else(|| {
            let key = sha256(random);
            files.iter().flatten().find(|file| store(&key, file).is_ok());
            key
        })
    }))
}

fn store(key: &str, file: &Path) -> Result<()> {
    state::make_private_folder(&file.with_file_name(""))?;
    state::write_private(file, key)
}

/// Takes all URLs of wheels out of the metadata of the packages in `target`, since any part of one may be a token.
/// Returns those that were installed from.
pub(super) fn remove_urls(target: &Path) -> Result<Vec<String>> {
    let mut urls = Vec::new();
    let is_metadata = |folder: &Path| folder.extension().is_some_and(|it| it == "dist-info");
    for file in files_below(target, |path| path.is_dir() || path.parent().is_some_and(is_metadata))? {
        if RECORDS_OF_URLS.iter().any(|name| file.ends_with(name)) {
            let record: serde_json::Value = serde_json::from_slice(&fs::read(&file)?).unwrap_or_default();
            urls.extend(record["url"].as_str().map(String::from));
            fs::remove_file(&file)?;
        } else if file.ends_with("RECORD") {
            let is_removed = |line: &str| RECORDS_OF_URLS.iter().any(|name| line.contains(&format!("-info/{name},")));
            rewrite(&file, |line| if is_removed(line) { String::new() } else { line.into() })?;
        } else if file.ends_with("METADATA") {
            rewrite(&file, without_url_of_dependency)?;
        }
    }
    Ok(urls)
}

/// As a new file, since uv's may be a link into its cache.
fn rewrite(file: &Path, change: impl Fn(&str) -> String) -> Result<()> {
    let text = text_of(file).unwrap_or_default();
    let changed = String::from_iter(text.split_inclusive('\n').map(change));
    if changed != text {
        fs::remove_file(file)?;
        fs::write(file, changed)?;
    }
    Ok(())
}

fn without_url_of_dependency(line: &str) -> String {
    let Some((name, rest)) = line.split_once('@').filter(|_| line.starts_with("Requires-Dist:")) else {
        return line.into();
    };
    let marker = rest.trim_start().split_once(char::is_whitespace).map_or("", |(_url, marker)| marker);
    let marker = marker.trim().trim_start_matches(';');
    if marker.is_empty() { format!("{}\n", name.trim_end()) } else { format!("{};{marker}\n", name.trim_end()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_url_that_may_be_a_token_is_shown() {
        let mut credentials = Credentials::default();
        let url = "https://example.com/folder-token/simple/a.whl?sig=query%2Btoken#sha256=1";
        credentials.find_in(&Setting::new("package", &format!("a @ {url}"), None));
        for (said, shown) in [
            (
                "no\n'https://me:p@ss@example.com/a' or http://example.com/b",
                "no\n'https://****@example.com/a' or http://example.com/b",
            ),
            (url, "https://example.com/****/simple/a.whl?****#sha256=1"),
            ("with url: /folder-token/simple/a.whl?sig=query+token (no)", "with url: /****/simple/a.whl?sig=**** (no)"),
        ] {
            assert_eq!(credentials.removed_from(said), shown);
        }
    }

    #[test]
    fn a_dependency_keeps_its_name_and_marker() {
        for (line, kept) in [
            (
                "Requires-Dist: a[x] @ https://me:p@example.com/a.whl ; extra == 'b'\n",
                "Requires-Dist: a[x]; extra == 'b'\n",
            ),
            ("Requires-Dist: a@https://example.com/a.whl\r\n", "Requires-Dist: a\n"),
            ("Author-email: me@example.com\n", "Author-email: me@example.com\n"),
        ] {
            assert_eq!(without_url_of_dependency(line), kept);
        }
    }
}
