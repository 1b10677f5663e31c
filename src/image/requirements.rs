//! Python requirements, from a list or from files in pip's format. Only what names a package in an index or by a URL is taken.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail, ensure};

use crate::sys::state::read_text;

const MAX_LINES: usize = 1000;
const LONGEST_LINE: usize = 64 << 10;
const MAX_FILES: usize = 20;
/// These say where to look and what to accept, and make nothing build.
const INDEX_OPTIONS: [&str; 11] = [
    "-i",
    "--index-url",
    "--extra-index-url",
    "--no-index",
    "-f",
    "--find-links",
    "--trusted-host",
    "--pre",
    "--prefer-binary",
    "--only-binary",
    "--require-hashes",
];
/// Where pip ends a line.
pub(super) const LINE_ENDS: [char; 10] =
    ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];
/// pip takes a name with such an ending for a file.
const FILE_ENDINGS: [&str; 6] = [".whl", ".zip", ".gz", ".tgz", ".bz2", ".tar"];
const SHAPE: &str = "write a name and any version, such as matplotlib>=3.9, or `NAME @ URL`";

/// What the lines of a file are.
#[derive(Clone, Copy)]
enum Listing {
    Packages,
    Constraints,
}

#[derive(Clone, Default)]
pub(crate) struct Requirements {
    /// Either kind of line may hold a login.
    options: Vec<String>,
    packages: Vec<String>,
    constraints: Vec<String>,
    /// Where the installer runs, and so what a relative path starts from.
    pub(super) folder: PathBuf,
    /// That of its inputs when its image was named.
    pub(super) digest: OnceLock<String>,
}

impl fmt::Debug for Requirements {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown().fmt(formatter)
    }
}

impl Requirements {
    pub(crate) fn relative_to(folder: &Path) -> Self {
        Self { folder: Path::new(".").join(folder), ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.packages.is_empty()
    }

    /// The packages, without their hashes and URLs.
    pub(crate) fn shown(&self) -> Vec<&str> {
        self.packages
            .iter()
            .map(|line| without_hashes(line).split(['@', ':']).next().unwrap_or_default().trim())
            .collect()
    }

    /// As one requirements file. The order in which packages were listed makes no difference to it.
    pub(super) fn text(&self) -> String {
        self.options.iter().chain(&self.packages).map(|line| format!("{line}\n")).collect()
    }

    pub(super) fn constraints(&self) -> String {
        self.constraints.iter().map(|line| format!("{line}\n")).collect()
    }

    /// The value of each index option that has one of these names.
    pub(super) fn option(&self, names: &[&str]) -> Vec<&str> {
        let options = self.options.iter().map(|line| split_option(line));
        options.filter(|(name, _)| names.contains(name)).map(|(_, value)| value).collect()
    }

    /// The names of the packages that are held to one version, or to one file.
    pub(super) fn pinned(&self) -> Vec<String> {
        let lines = self.packages.iter().chain(&self.constraints).filter_map(|line| line.split(';').next());
        lines.filter(|line| line.contains("==") || line.contains('@')).map(normalized_name).collect()
    }

    /// Whether a package is given by the URL of something other than a wheel.
    pub(super) fn names_a_source(&self) -> bool {
        let mut urls = self.packages.iter().chain(&self.constraints).filter_map(|line| Some(line.split_once('@')?.1));
        urls.any(|url| !url.trim_start().split([' ', '#', '?', ';']).next().unwrap_or_default().ends_with(".whl"))
    }

    /// As a lock file has it.
    pub(super) fn is_all_pinned(&self) -> bool {
        let pinned = self.pinned();
        self.packages.iter().all(|line| pinned.contains(&normalized_name(line)))
    }

    pub(crate) fn add(&mut self, line: &str) -> Result<()> {
        self.add_to(Listing::Packages, line)
    }

    fn add_to(&mut self, listing: Listing, line: &str) -> Result<()> {
        let line = line.trim();
        self.require_room(line)?;
        validate(line)?;
        let lines = match listing {
            Listing::Packages => &mut self.packages,
            Listing::Constraints => &mut self.constraints,
        };
        if let Err(position) = lines.binary_search_by(|other| other.as_str().cmp(line)) {
            lines.insert(position, line.into());
        }
        Ok(())
    }

    pub(crate) fn add_file(&mut self, file: &Path) -> Result<()> {
        self.include(file, Listing::Packages, &mut 0)
    }

    /// `included` counts the files so far, so that a circle of them ends.
    fn include(&mut self, file: &Path, listing: Listing, included: &mut usize) -> Result<()> {
        *included += 1;
        ensure!(*included <= MAX_FILES, "more than {MAX_FILES} files include each other; merge them");
        let mut pending = String::new();
        for (index, line) in read_text(file)?.replace("\r\n", "\n").split(LINE_ENDS).chain([""]).enumerate() {
            let line = without_comment(line).trim_end();
            pending += line.trim_end_matches('\\');
            if !line.ends_with('\\') {
                let taken = self.take(std::mem::take(&mut pending).trim(), file, listing, included);
                taken.with_context(|| format!("{}:{}", file.display(), index + 1))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, line: &str, file: &Path, listing: Listing, included: &mut usize) -> Result<()> {
        if !line.starts_with('-') {
            return if line.is_empty() { Ok(()) } else { self.add_to(listing, line) };
        }
        let (option, value) = split_option(line);
        let of_file = match option {
            "-r" | "--requirement" => Some(Listing::Packages),
            "-c" | "--constraint" => Some(Listing::Constraints),
            _ => None,
        };
        if let Some(listing) = of_file {
            ensure!(!value.contains("://"), "{option} takes a file, and no URL; download it, and name that file");
            return self.include(&file.parent().unwrap_or(file).join(value), listing, included);
        }
        let has_another = value.split_whitespace().any(|word| word.starts_with('-'));
        ensure!(
            INDEX_OPTIONS.contains(&option) && !has_another,
            "only -r, -c and pip's index options are read, one on each line; remove this one"
        );
        self.require_room(line)?;
        match option {
            "-f" | "--find-links" => self.options.push(self.anchored_links(value, file).unwrap_or(line.into())),
            // Wheels are all that is taken on this machine, and `:none:` must not undo that.
            "--only-binary" => {}
            _ => self.options.push(line.into()),
        }
        Ok(())
    }

    /// The installer reads a copy of the file, beside which it would look first. `None` if `value` is no local path.
    fn anchored_links(&self, value: &str, file: &Path) -> Option<String> {
        let mut paths = [file.parent()?, &self.folder].into_iter().map(|folder| folder.join(value));
        let path = paths.find_map(|path| path.canonicalize().ok())?;
        Some(format!("--find-links {}", url::Url::from_file_path(path).ok()?))
    }

    fn require_room(&self, line: &str) -> Result<()> {
        ensure!(
            self.options.len() + self.packages.len() + self.constraints.len() < MAX_LINES,
            "the list is over the limit of {MAX_LINES}; shorten it"
        );
        ensure!(
            line.len() <= LONGEST_LINE,
            "a requirement is over the limit of 64 KiB; check that it is the right file"
        );
        Ok(())
    }
}

/// An option's name and its value, in any way that pip takes them: `-r file`, `-rfile`, `--requirement="file"`.
pub(super) fn split_option(line: &str) -> (&str, &str) {
    let parts = if line.starts_with("--") { line.split_once([' ', '\t', '=']) } else { line.split_at_checked(2) };
    let (name, value) = parts.unwrap_or((line, ""));
    (name, value.trim().trim_matches(['"', '\'']))
}

/// Of the package that a line starts with, in the spelling by which names are compared.
pub(super) fn normalized_name(line: &str) -> String {
    let name = line.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next().unwrap_or_default();
    name.to_lowercase().replace(['_', '.'], "-")
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |(at, _): &(usize, &str)| *at == 0 || line[..*at].ends_with([' ', '\t']);
    line.match_indices('#').find(starts_comment).map_or(line, |(at, _)| &line[..at])
}

fn without_hashes(line: &str) -> &str {
    line.split("--hash").next().unwrap_or_default().trim_end()
}

/// No error repeats more than the name, since a URL may hold a login.
fn validate(line: &str) -> Result<()> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let (name, rest) = line.split_at(line.find(|c| !is_in_name(c)).unwrap_or(line.len()));
    let rest = rest.trim_start();
    let has_option = rest.split_whitespace().any(|word| word.starts_with('-') && !word.starts_with("--hash"));
    let is_well_formed = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !FILE_ENDINGS.iter().any(|ending| name.ends_with(ending))
        && (rest.is_empty() || rest.starts_with(['[', '(', '<', '>', '=', '!', '~', ';', '@', '-']))
        && !line.contains(|c: char| c != '\t' && (c.is_control() || !c.is_ascii()));
    if !is_well_formed || has_option {
        bail!(
            "the entry that starts with `{:.40}` is not a requirement; {SHAPE}",
            line.split([':', ' ', '?']).next().unwrap_or(name)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_as_pip_reads_it_and_shows_no_login() {
        let folder = tempfile::tempdir().unwrap();
        let main = "\u{feff}# pins\r\n-i https://me:secret@example.com/simple\r\nb==1 \\\r\n  --hash=sha256:00 # why\r\n\r\n-r more.txt";
        std::fs::write(folder.path().join("main.txt"), main).unwrap();
        std::fs::write(folder.path().join("more.txt"), "a[x] @ https://me:secret@example.com/a.whl#sha256=1").unwrap();
        let mut requirements = Requirements::default();
        requirements.add_file(&folder.path().join("main.txt")).unwrap();
        assert_eq!(requirements.shown(), ["a[x]", "b==1"]);
        assert_eq!(
            Vec::from_iter(requirements.text().lines()),
            [
                "-i https://me:secret@example.com/simple",
                "a[x] @ https://me:secret@example.com/a.whl#sha256=1",
                "b==1   --hash=sha256:00"
            ]
        );
    }

    #[test]
    fn any_line_end_will_do_and_a_constraint_is_no_package() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("main.txt"), "# pins\r-c'the limits.txt'\ra\rB_b").unwrap();
        std::fs::write(folder.path().join("the limits.txt"), "# all\rb.b==1\rc<2\r").unwrap();
        let mut requirements = Requirements::default();
        requirements.add_file(&folder.path().join("main.txt")).unwrap();
        assert_eq!((requirements.shown(), requirements.constraints()), (vec!["B_b", "a"], "b.b==1\nc<2\n".into()));
        assert!(requirements.pinned() == ["b-b"] && !requirements.is_all_pinned());
    }

    #[test]
    fn what_would_be_built_on_this_machine_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("r.txt");
        for line in [
            ".",
            "./tool",
            "tool/sub",
            "-e .",
            "--no-binary :all:",
            "--pre --no-binary :all:",
            "tool-1.tar.gz",
            "git+https://me:secret@example.com/tool",
            "tool --global-option=x",
            "one two",
            "-r r.txt",
            "-c r.txt",
            "-c https://me:secret@example.com/r.txt",
            "-r https://me:secret@example.com/r.txt",
            "example.com/tool.whl?secret",
        ] {
            std::fs::write(&file, line).unwrap();
            let error = format!("{:#}", Requirements::default().add_file(&file).unwrap_err());
            assert!(error.contains("r.txt:1") && !error.contains("secret"), "{line}: {error}");
        }
        for line in ["tool @ git+https://example.com/tool", "tool @ https://example.com/tool.tar.gz#a.whl"] {
            let mut requirements = Requirements::default();
            requirements.add(line).unwrap();
            assert!(requirements.names_a_source(), "{line}");
        }
        assert!(Requirements::default().add("a\n--no-binary :all:").is_err());
    }
}
