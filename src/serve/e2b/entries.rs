//! E2B's calls that describe, make, move and remove files. They need only a shell in the sandbox.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, bail, ensure};
use axum::extract::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    call,
    refusal::{invalid, not_found, unknown_call},
    sandbox::{Sandbox, USER},
};
use crate::{
    api::SANDBOX_GROUP,
    sandbox::file_type::{FOLDER, type_of},
};

/// Prints a record for each path after `$1`, and two more for each that is a link or has metadata. No path has two slashes,
/// so they end a record. `$1` is `READ_METADATA`; with no Python, nothing has written any.
const DESCRIBE: &str = r#"python=$1; shift
stat -c '%f/%s/%y/%u/%g/%U/%G/%A/%n//' "$@"
for path; do
  [ ! -L "$path" ] || printf 'link/%s/%s//\n%s//\n' "$(stat -L -c %f "$path")" "$path" "$(readlink -f "$path" || readlink "$path")"
done
python3 -I -S -c "$python" "$@" 2>/dev/null || true"#;
const END_OF_RECORD: &str = "//\n";
/// What goes or is closed while it is listed is left out. `$2` is the depth, and the rest the script above with its `$1`.
const LIST: &str = r#"stat -L "$1" >/dev/null || exit
[ -d "$1" ] || { echo "it is not a folder" >&2; exit 1; }
[ -r "$1" ] || { echo "Permission denied" >&2; exit 1; }
find -H "$1" -mindepth 1 -maxdepth "$2" -exec sh -c "$3" sh "$4" {} + 2>/dev/null || true"#;
const MAKE_FOLDER: &str = r#"[ ! -d "$1" ] || { echo "File exists" >&2; exit 1; }
[ ! -e "$1" ] || { echo "it is a file" >&2; exit 1; }
mkdir -p "$1""#;
const MOVE: &str = r#"stat "$1" >/dev/null && mkdir -p "${2%/*}/" && mv -fT "$1" "$2""#;
/// E2B keeps a file's metadata in extended attributes, for which an image seldom has a program but Python.
pub(super) const WRITE_METADATA: &str = "import json, os, sys
for key, value in json.loads(sys.argv[1]).items(): os.setxattr(sys.argv[2], 'user.e2b.' + key, value.encode())";
const READ_METADATA: &str = "import posix, sys
for path in sys.argv[1:]:
    try: found = [(it[9:], posix.getxattr(path, it)) for it in posix.listxattr(path) if it.startswith('user.e2b.')]
    except OSError: continue
    if found: print('metadata//%s//\\n%s//' % (path, __import__('json').dumps(dict((k, v.decode(errors='replace')) for k, v in found))))";
pub(super) const IS_FOLDER: &str = "FILE_TYPE_DIRECTORY";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u16,
}

pub(super) async fn route(sandbox: &Sandbox, name: &str, request: Request) -> Result<Value> {
    let account = sandbox.account(call::user(&request).as_deref())?;
    let call: Call = call::json(request).await?;
    let path = account.path(&call.path)?;
    // An empty one would be the whole home.
    ensure!(!call.path.is_empty() || ["Stat", "ListDir"].contains(&name), invalid("the path is empty"));
    let at_path = |error: anyhow::Error| error.context(path.clone());
    let entry = match name {
        "Stat" => entry_at(sandbox, &path).await?,
        "ListDir" => {
            let printed = sandbox
                .script(LIST, &[&path, &call.depth.max(1).to_string(), DESCRIBE, READ_METADATA])
                .await
                .map_err(at_path)?;
            return Ok(json!({"entries": parse(&printed, sandbox.setting.user_id)}));
        }
        "MakeDir" => {
            sandbox.script(MAKE_FOLDER, &[&path]).await.map_err(at_path)?;
            entry_at(sandbox, &path).await?
        }
        "Move" => {
            ensure!(!call.destination.is_empty(), invalid("the new path is empty"));
            let destination = account.path(&call.destination)?;
            sandbox.script(MOVE, &[&path, &destination]).await?;
            entry_at(sandbox, &destination).await?
        }
        "Remove" => return sandbox.script(r#"rm -rf "$1""#, &[&path]).await.map(|_| json!({})),
        _ => bail!(unknown_call(name)),
    };
    Ok(json!({"entry": entry}))
}

pub(super) async fn entry_at(sandbox: &Sandbox, path: &str) -> Result<Value> {
    let script = format!(r#"[ -e "$2" ] || [ -L "$2" ] || exit 0; {DESCRIBE}"#);
    let entry = parse(&sandbox.script(&script, &[READ_METADATA, path]).await?, sandbox.setting.user_id).pop();
    Ok(entry.ok_or_else(|| not_found(format!("{path} was not found")))?)
}

/// Each folder comes before what it holds. A link has its target's type and mode.
fn parse(printed: &str, own_id: u32) -> Vec<Value> {
    let mut entries = BTreeMap::<&Path, Value>::new();
    let mut records = printed.split(END_OF_RECORD);
    while let Some(record) = records.next() {
        let (path, fields) = match Vec::from_iter(record.splitn(3, '/'))[..] {
            ["link", mode, path] => {
                let mut fields = type_and_mode(mode).unwrap_or(json!({}));
                json_patch::merge(&mut fields, &json!({"isSymlink": true, "symlinkTarget": records.next()}));
                (path, fields)
            }
            ["metadata", _, path] => {
                (path, json!({"metadata": records.next().and_then(|it| it.parse::<Value>().ok())}))
            }
            _ => {
                entries.extend(entry_of(record, own_id));
                continue;
            }
        };
        entries.entry(path.as_ref()).and_modify(|entry| json_patch::merge(entry, &fields));
    }
    entries.into_values().collect()
}

fn type_and_mode(hex: &str) -> Option<Value> {
    let mode = u32::from_str_radix(hex, 16).ok()?;
    Some(json!({"type": if type_of(mode) == FOLDER { IS_FOLDER } else { "FILE_TYPE_FILE" }, "mode": mode & 0o777}))
}

fn entry_of(record: &str, own_id: u32) -> Option<(&Path, Value)> {
    let [mode, size, time, user_id, group_id, user, group, permissions, path] =
        Vec::from_iter(record.splitn(9, '/'))[..]
    else {
        return None;
    };
    // A sandbox's user has a group of its own, and one that all sandboxes share.
    let is_own = |id: &str| own_id != 0 && id.parse().is_ok_and(|id| [own_id, SANDBOX_GROUP].contains(&id));
    let mut entry = json!({
        "name": path.rsplit('/').next(),
        "path": path,
        "size": size,
        "permissions": permissions,
        "owner": if is_own(user_id) { USER } else { user },
        "group": if is_own(group_id) { USER } else { group },
        "modifiedTime": time.replace(" +0000", "Z").replace(' ', "T"),
    });
    json_patch::merge(&mut entry, &type_and_mode(mode)?);
    Some((path.as_ref(), entry))
}

#[test]
fn a_listing_is_sorted_by_folder_and_follows_links() {
    let record = |mode, owner, path| format!("{mode}/3/2026-01-02 03:04:05.6 +0000/{owner}/-rw-r--r--/{path}//\n");
    let printed = [
        record("81a4", "1000/61000/sandbox/k3d-gpu", "/a-b\nc"),
        record("a1ff", "0/0/root/root", "/a/link"),
        record("41ed", "0/0/root/root", "/a"),
        "link/41ed//a/link//\n///\nmetadata///a//\n{\"by\": \"me\"}//\n".into(),
    ];
    let entries = parse(&printed.concat(), 1000);
    let of_each = |key: &str| Value::from_iter(entries.iter().map(|entry| entry[key].clone()));
    assert_eq!(of_each("name"), json!(["a", "link", "a-b\nc"]));
    assert_eq!(of_each("mode"), json!([0o755, 0o755, 0o644]));
    assert_eq!(of_each("symlinkTarget"), json!([null, "/", null]));
    assert_eq!(of_each("group"), json!(["root", "root", "user"]));
    assert_eq!(of_each("metadata"), json!([{"by": "me"}, null, null]));
    assert_eq!(entries[0]["modifiedTime"], "2026-01-02T03:04:05.6Z");
}
