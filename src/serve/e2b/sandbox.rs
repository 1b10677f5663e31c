//! One sandbox as E2B's programs see it: its user, its home, its paths, and its end.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::refusal::{invalid, unsupported};
use crate::{
    api::{E2B_HOME, own_container},
    k8s::{ContainerExt, PodExt, names::is_variable_name},
    pool::user::{GIT_VARIABLE, ROOT_VARIABLE},
    sandbox::{
        find::FilesGone,
        handle::Handle,
        runner::{Runner, read_script},
        shell::Shell,
    },
    serve::claimed::Claimed,
};

/// E2B's name for the account that commands run as.
pub(super) const USER: &str = "user";
/// bash reads it after the login profile. `prepare.sh` writes it.
pub(super) const AFTER_LOGIN: &str = "/tmp/.k3d-gpu-login";
const LONGEST_PATH: usize = 4096;
const LONGEST_OUTPUT: usize = 64 << 20;

pub(super) struct Sandbox {
    pub(super) claimed: Claimed,
    pub(super) token: Secret,
    /// Cancelling it deletes the sandbox.
    pub(super) ended: CancellationToken,
    pub(super) setting: Setting,
}

/// What all its commands have in common.
pub(super) struct Setting {
    pub(super) user_id: u32,
    user_name: String,
    /// The pool's, if it states one.
    workdir: Option<String>,
    pub(super) disk_limit: Option<u64>,
    /// Of two with one name, the later wins.
    pub(super) variables: Vec<(String, String)>,
}

/// Whom a call is for.
pub(super) struct Account<'a> {
    pub(super) home: &'static str,
    /// Where relative paths start.
    workdir: &'a str,
}

pub(super) struct Secret(pub(super) String);

impl Secret {
    /// Forty hex digits follow the `prefix`, as older SDKs demand of a key.
    pub(super) fn new(prefix: &str) -> Result<Self> {
        let mut bytes = [0; 20];
        getrandom::fill(&mut bytes).ok().context("this machine gives no random numbers")?;
        Ok(Self(prefix.to_owned() + &String::from_iter(bytes.map(|byte| format!("{byte:02x}")))))
    }

    /// By their digests, so that the time taken tells nothing.
    pub(super) fn is(&self, given: Option<&str>) -> bool {
        given.is_some_and(|given| Sha256::digest(given) == Sha256::digest(&self.0))
    }

    /// As the SDK signs `download_url` and `upload_url`.
    pub(super) fn sign(&self, before: &str, after: &str) -> Self {
        Self(format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(format!("{before}{}{after}", self.0)))))
    }
}

pub(super) fn check_variables(variables: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in variables {
        let rule = "a name has letters, digits and underscores and starts with no digit, and a value has no NUL";
        ensure!(
            is_variable_name(name) && !value.contains('\0'),
            invalid(format!("cannot set the variable {name:.80}: {rule}"))
        );
    }
    Ok(())
}

impl Setting {
    /// Prepares a new sandbox. The `variables` are the program's.
    pub(super) async fn prepare(shell: &Shell, variables: &BTreeMap<String, String>) -> Result<Self> {
        let printed = read_script(shell, include_str!("prepare.sh"), &[E2B_HOME, AFTER_LOGIN], &[], 64 << 10).await?;
        let printed = String::from_utf8_lossy(&printed);
        let [user_id, user_name, workdir, path, git_settings @ ..] = &Vec::from_iter(printed.lines())[..] else {
            bail!("the sandbox does not say who its user is; its image needs stat");
        };
        let container = own_container(shell.sandbox().pod.containers());
        let states_workdir = container.is_some_and(|container| container.variable(ROOT_VARIABLE).is_some());
        let mut all = vec![("HOME".into(), E2B_HOME.into()), ("PATH".into(), format!("{E2B_HOME}/.local/bin:{path}"))];
        all.extend(git_settings.first().map(|file| (GIT_VARIABLE.into(), (*file).into())));
        all.extend(variables.clone());
        Ok(Self {
            user_id: user_id.parse()?,
            user_name: (*user_name).into(),
            workdir: states_workdir.then(|| (*workdir).into()),
            disk_limit: shell.sandbox().disk_limit(),
            variables: all,
        })
    }
}

impl Sandbox {
    /// A sandbox has one user, whatever the program calls it.
    pub(super) fn account(&self, named: Option<&str>) -> Result<Account<'_>> {
        let Setting { user_id, user_name, workdir, .. } = &self.setting;
        let home = match named {
            Some("root") if *user_id == 0 => "/root",
            Some("root") => {
                bail!(unsupported("act as root in this pool", "give the pool `user: root` in its pool file"))
            }
            Some(name) if name != USER && name != user_name => {
                let our_way = "leave the user out, or use `su` in a pool that has `user: root`";
                bail!(unsupported(&format!("act as {name:.80}"), our_way))
            }
            _ => E2B_HOME,
        };
        Ok(Account { home, workdir: workdir.as_deref().unwrap_or(home) })
    }

    /// It ends a sandbox that has been deleted, or has lost its files.
    pub(super) async fn find(&self) -> Result<Handle> {
        let found = self.claimed.find().await;
        if let Err(error) = &found
            && (error.is::<FilesGone>() || !self.claimed.exists().await?)
        {
            self.ended.cancel();
        }
        found
    }

    /// It asks the cluster.
    pub(super) async fn is_gone(&self) -> bool {
        self.find().await.is_err() && self.ended.is_cancelled()
    }

    pub(super) async fn in_shell<T>(&self, work: impl AsyncFnOnce(&Shell) -> Result<T>) -> Result<T> {
        self.claimed.shells.lend(self.find(), work).await?
    }

    /// Returns what it printed. Its programs say in English why they fail.
    pub(super) async fn script(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let script = format!("export LC_ALL=C TZ=UTC0\n{script}");
        let printed = self.in_shell(async |shell| read_script(shell, &script, arguments, &[], LONGEST_OUTPUT).await);
        Ok(String::from_utf8_lossy(&printed.await?).into())
    }
}

impl Account<'_> {
    pub(super) fn has_usual_home(&self) -> bool {
        self.home == E2B_HOME
    }

    /// The absolute path, with no `.`, `..` or second slash in it.
    pub(super) fn path(&self, given: &str) -> Result<String> {
        ensure!(
            !given.contains('\0') && given.len() < LONGEST_PATH,
            invalid("a path has no NUL, and fewer than 4096 bytes")
        );
        let whole = match Path::new(given).strip_prefix("~") {
            Ok(below) => Path::new(self.home).join(below),
            Err(_) => Path::new(self.workdir).join(given),
        };
        let mut path = PathBuf::new();
        for component in whole.components() {
            if component == Component::ParentDir {
                path.pop();
            } else {
                path.push(component);
            }
        }
        Ok(path.to_string_lossy().into())
    }
}

#[test]
fn a_path_starts_in_the_working_folder_or_at_home() {
    let account = Account { home: E2B_HOME, workdir: "/testbed" };
    for (given, expected) in [
        ("", "/testbed"),
        ("a//b/./c/", "/testbed/a/b/c"),
        ("../../../etc", "/etc"),
        ("//", "/"),
        ("~", "/home/user"),
        ("~/a", "/home/user/a"),
        ("~a", "/testbed/~a"),
        ("-rf", "/testbed/-rf"),
    ] {
        assert_eq!(account.path(given).unwrap(), expected);
    }
    assert!(account.path("a\0").is_err());
}
