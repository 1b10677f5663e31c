//! Moves a download that has arrived into its target. All is judged before anything is changed.

use std::{
    collections::HashMap,
    fs,
    fs::{File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    git::{GitGuard, Role},
    transfer::{Content, Inode, Record},
    unpack::{MAX_NOTES, set_modified, too_much, write_sparsely},
};
use crate::k8s::names::random_suffix;

/// As many as Linux follows in one path.
const MAX_LINKS: u32 = 40;
const IS_EXECUTED_BY_GIT: &str = "which could make git run a command on this machine";

enum Step {
    Rename,
    /// Writes into the file that is there, which a new one could not stand in for.
    Overwrite,
}

#[derive(Default)]
pub(crate) struct Merge {
    /// Each with the staged path and the target's.
    steps: Vec<(Step, PathBuf, PathBuf)>,
    notes: Vec<String>,
    /// A sentence for each file that both sides changed.
    conflicts: Vec<String>,
}

impl Merge {
    /// Deletes from `staged` what is not to be copied.
    pub(crate) fn plan(staged: &Path, target: &Path, record: &mut Record, room: u64) -> Result<Self> {
        let mut planner = Planner {
            staged,
            target,
            record,
            git: GitGuard::new(target),
            room,
            repeated: 0,
            hard_links: HashMap::new(),
            merge: Self::default(),
        };
        let above = GitGuard::role_above(target);
        let mut open = vec![Entry { from: staged.into(), to: target.into(), above, moves_with_folder: false }];
        let mut deleted_folders = Vec::new();
        while let Some(entry) = open.pop() {
            if !entry.from.symlink_metadata()?.is_dir() {
                planner.file(&entry)?;
                continue;
            }
            if planner.record.uploaded.contains_key(&entry.to) && !entry.to.exists() {
                deleted_folders.push(entry.from.clone());
            }
            open.extend(planner.folder(&entry)?);
        }
        for folder in deleted_folders.iter().rev() {
            // It fails for one that holds something new, which brings the folder back.
            let _ = fs::remove_dir(folder);
        }
        planner.merge.steps.retain(|(_, from, _)| from.symlink_metadata().is_ok());
        Ok(planner.merge)
    }

    /// Returns a note for each entry that was left out.
    pub(crate) fn perform(self) -> Result<Vec<String>> {
        for (index, (step, from, to)) in self.steps.iter().enumerate() {
            let done = match step {
                Step::Rename => rename(from, to),
                Step::Overwrite => overwrite(from, to),
            };
            let rest = if index == 0 { "" } else { "; a part of the copy is in place" };
            done.with_context(|| format!("cannot write {}{rest}", to.display()))?;
        }
        ensure!(self.conflicts.is_empty(), "{}", [self.conflicts, self.notes].concat().join("\n"));
        Ok(self.notes)
    }
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    match fs::rename(from, to) {
        // The file is a mount, or on another than the staged one, or its folder is closed.
        Err(_) if from.is_file() && to.symlink_metadata().is_ok_and(|it| it.is_file()) => overwrite(from, to),
        outcome => outcome,
    }
}

fn overwrite(from: &Path, to: &Path) -> io::Result<()> {
    let content = File::open(from)?;
    let file = File::create(to)?;
    let mode = file.metadata()?.mode();
    // A write by root leaves the setuid bits.
    if mode & 0o6000 != 0 {
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
    }
    write_sparsely(&content, &file, u64::MAX)?;
    set_modified(to, content.metadata()?.mtime());
    Ok(())
}

struct Entry {
    from: PathBuf,
    to: PathBuf,
    above: Role,
    /// It is in a new folder, which one rename puts in place.
    moves_with_folder: bool,
}

struct Planner<'a> {
    staged: &'a Path,
    target: &'a Path,
    record: &'a mut Record,
    git: GitGuard,
    room: u64,
    /// The bytes that are written again for each name of a file that the sandbox sent once.
    repeated: u64,
    /// What is to go into each file of this machine that has several names.
    hard_links: HashMap<Inode, Content>,
    merge: Merge,
}

impl Planner<'_> {
    /// Returns its entries.
    fn folder(&mut self, entry: &Entry) -> Result<Vec<Entry>> {
        let Entry { from, to, .. } = entry;
        let role = self.git.role(entry.above, from, to);
        let old = to.symlink_metadata().ok();
        let is_folder = old.as_ref().is_some_and(Metadata::is_dir);
        if role == Role::Config && !is_folder {
            if self.record.uploaded.contains_key(to) {
                fs::remove_dir_all(from)?;
            } else {
                self.leave_out(entry, IS_EXECUTED_BY_GIT)?;
            }
            return Ok(Vec::new());
        }
        match &old {
            Some(_) if is_folder => self.git.enter(to),
            Some(old) => bail!(in_the_way(to, old)),
            None => self.add(entry),
        }
        let names = from.read_dir()?.map(|child| Ok(child?.file_name())).collect::<io::Result<Vec<_>>>()?;
        let child =
            |name| Entry { from: from.join(name), to: to.join(name), above: role, moves_with_folder: !is_folder };
        Ok(names.iter().map(child).collect())
    }

    /// Or a link.
    fn file(&mut self, entry: &Entry) -> Result<()> {
        let Entry { from, to, .. } = entry;
        let new = from.symlink_metadata()?;
        let old = to.symlink_metadata().ok();
        let uploaded = self.record.uploaded.get(to).cloned();
        // Reading it is wasted where there is nothing to compare it with.
        let content = if old.is_some() || uploaded.is_some() { Some(Content::of(from)?) } else { None };
        if uploaded.is_some() && uploaded == content {
            return Ok(fs::remove_file(from)?);
        }
        // One that cannot be read can still be replaced.
        let present = old.as_ref().and_then(|_| Content::of(to).ok());
        if let (Some(old), Some(content)) = (&old, &content) {
            if to.metadata().is_ok_and(|file| self.record.result == Some(Inode::of(&file))) {
                return self.leave_out(entry, "which is the file of --result");
            }
            let is_first = self.record.downloaded.insert(Inode::of(old));
            let planned = self.hard_links.get(&Inode::of(old)).or(present.as_ref());
            if planned == Some(content) {
                return Ok(fs::remove_file(from)?);
            }
            ensure!(is_first, "two different files would both become {}; give each a target of its own", to.display());
        }
        if self.git.role(entry.above, from, to) == Role::Config {
            return self.leave_out(entry, IS_EXECUTED_BY_GIT);
        }
        if new.is_symlink() && self.leads_out(to.strip_prefix(self.target)?, &mut { MAX_LINKS }) {
            return self.leave_out(entry, "a link that leads outside the copy through another");
        }
        self.record.downloaded.insert(Inode::of(&new));
        let (Some(old), Some(content)) = (old, content) else {
            self.add(entry);
            return Ok(());
        };
        let was_in_upload = uploaded.is_some() || to.parent().is_some_and(|it| self.record.uploaded.contains_key(it));
        if was_in_upload && present != uploaded {
            return self.keep_both(entry);
        }
        ensure!(old.file_type() == new.file_type(), in_the_way(to, &old));
        if old.nlink() > 1 {
            self.hard_links.insert(Inode::of(&old), content);
        }
        self.replace(entry, &old, &new)
    }

    fn add(&mut self, entry: &Entry) {
        if !entry.moves_with_folder {
            self.merge.steps.push((Step::Rename, entry.from.clone(), entry.to.clone()));
        }
    }

    fn replace(&mut self, Entry { from, to, .. }: &Entry, old: &Metadata, new: &Metadata) -> Result<()> {
        let mut from = from.clone();
        if new.is_file() && new.nlink() > 1 {
            // Each name keeps an owner and a mode of its own.
            let copy = self.staged.with_file_name(self.merge.steps.len().to_string());
            let room = self.room - self.repeated;
            self.repeated += write_sparsely(File::open(&from)?, &File::create_new(&copy)?, room)?;
            ensure!(self.repeated <= self.room, too_much(self.room));
            set_modified(&copy, new.mtime());
            self.record.downloaded.insert(Inode::of(&copy.metadata()?));
            from = copy;
        }
        let step = if new.is_symlink() || stands_in(&from, to, old) { Step::Rename } else { Step::Overwrite };
        if matches!(step, Step::Overwrite) {
            File::options().write(true).open(to).with_context(|| format!("cannot write {}", to.display()))?;
        }
        self.merge.steps.push((step, from, to.clone()));
        Ok(())
    }

    fn keep_both(&mut self, entry: &Entry) -> Result<()> {
        // `git status` rewrites it, on both sides.
        if entry.above == Role::Repository && entry.to.ends_with("index") {
            return self.leave_out(entry, "which git also changed on this machine");
        }
        let beside = entry.to.with_added_extension(format!("sandbox-{}", random_suffix(4)));
        let (to, copy) = (entry.to.display(), beside.display());
        self.merge.conflicts.push(format!(
            "{to} changed both on this machine and in the sandbox; it stays as it is, and the sandbox's is {copy}"
        ));
        self.merge.steps.push((Step::Rename, entry.from.clone(), beside));
        Ok(())
    }

    fn leave_out(&mut self, Entry { from, to, .. }: &Entry, why: &str) -> Result<()> {
        ensure!(to != self.target, "it would become {}, {why}; give it another target", to.display());
        if self.merge.notes.len() < MAX_NOTES {
            self.merge.notes.push(format!("left out {:?}, {why}", to.strip_prefix(self.target)?));
        }
        Ok(if from.symlink_metadata()?.is_dir() { fs::remove_dir_all(from) } else { fs::remove_file(from) }?)
    }

    /// Whether a path below the target ends outside it, by the links that were sent or those that are there. Where both
    /// have one of a name, either may be the one that stays.
    fn leads_out(&self, path: &Path, links_left: &mut u32) -> bool {
        let mut reached = PathBuf::new();
        let mut parts = path.components();
        while let Some(part) = parts.next() {
            match part {
                Component::Normal(name) => {
                    let sent = self.staged.join(&reached).join(name).read_link().ok();
                    let is_judged = *links_left == MAX_LINKS && parts.as_path().as_os_str().is_empty();
                    let there = self.target.join(&reached).join(name).read_link().ok().filter(|_| !is_judged);
                    if sent.is_some() || there.is_some() {
                        return sent.iter().chain(&there).any(|link| {
                            *links_left = links_left.saturating_sub(1);
                            *links_left == 0 || self.leads_out(&reached.join(link).join(parts.as_path()), links_left)
                        });
                    }
                    reached.push(name);
                }
                Component::CurDir => {}
                Component::ParentDir if reached.pop() => {}
                _ => return true,
            }
        }
        false
    }
}

fn in_the_way(path: &Path, metadata: &Metadata) -> String {
    let what = match metadata.file_type() {
        kind if kind.is_dir() => "a folder",
        kind if kind.is_symlink() => "a link",
        kind if kind.is_file() => "a file",
        _ => "a special file",
    };
    format!("{} is in the way, since it is {what} and the sandbox's is not; move it, and copy again", path.display())
}

/// Gives the staged file the owner and the mode of the one that it replaces, if nothing else then tells them apart.
fn stands_in(staged: &Path, target: &Path, old: &Metadata) -> bool {
    old.nlink() == 1
        && !has_acl(staged)
        && !has_acl(target)
        && chown(staged, Some(old.uid()), Some(old.gid())).is_ok()
        && fs::set_permissions(staged, Permissions::from_mode(old.mode() & 0o777)).is_ok()
}

/// Linux keeps one among a file's extended attributes.
fn has_acl(file: &Path) -> bool {
    xattr::list(file).is_ok_and(|mut names| names.any(|name| name.as_encoded_bytes().starts_with(b"system.")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use EntryType::{Directory, Fifo, Link, Regular, Symlink};
    use tar::EntryType;

    use super::*;
    use crate::sandbox::copy::unpack::unpack;

    /// Writes names straight into the header, as the tar crate would refuse to.
    fn copy(entries: &[(EntryType, &str, &str)], target: &Path) -> Result<Vec<String>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, link) in [(Directory, "./", "")].iter().chain(entries) {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4777);
            header.set_size(0);
            header.set_cksum();
            archive.append(&header, io::empty())?;
        }
        let staging = tempfile::tempdir()?;
        let item = staging.path().join("item");
        let notes = unpack(&archive.into_inner()?[..], &item, u64::MAX)?;
        Ok([notes, Merge::plan(&item, target, &mut Record::default(), u64::MAX)?.perform()?].concat())
    }

    #[test]
    fn an_entry_that_leads_out_fails_the_copy_and_writes_nothing() {
        let home = tempfile::tempdir().unwrap();
        let absolute = home.path().join("escaped").display().to_string();
        for entries in [
            &[(Regular, "../escaped", "")][..],
            &[(Regular, &absolute, "")],
            &[(Symlink, "up", ".."), (Regular, "up/escaped", "")],
            &[(Symlink, "here", "."), (Regular, "here/file", "")],
            &[(Link, "stolen", "../../secret")],
        ] {
            assert!(copy(entries, &home.path().join("out")).is_err(), "{entries:?}");
            assert_eq!(home.path().read_dir().unwrap().count(), 0, "{entries:?}");
        }
    }

    #[test]
    fn only_links_that_stay_inside_are_kept_and_no_setuid_bit() {
        let home = tempfile::tempdir().unwrap();
        let entries = [
            (Regular, "file", ""),
            (Directory, "sub", ""),
            (Symlink, "sub/fine", "../file"),
            (Symlink, "sub/top", ".."),
            (Symlink, "sneaky", "sub/top/.."),
            (Symlink, "absolute", "/etc/passwd"),
            (Fifo, "pipe", ""),
        ];
        assert_eq!(copy(&entries, home.path()).unwrap().len(), 3);
        let mode = home.path().join("sub/fine").metadata().unwrap().mode();
        assert_eq!(mode & 0o7022, 0);
        assert_eq!(home.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_link_that_the_target_already_has_is_not_written_through() {
        let home = tempfile::tempdir().unwrap();
        let elsewhere = tempfile::tempdir().unwrap();
        symlink(elsewhere.path(), home.path().join("sub")).unwrap();
        assert!(copy(&[(Directory, "sub", ""), (Regular, "sub/file", "")], home.path()).is_err());
        assert_eq!(elsewhere.path().read_dir().unwrap().count(), 0);
    }
}
