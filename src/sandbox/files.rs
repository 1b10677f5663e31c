//! Writes one file in a sandbox, whole or not at all.

use anyhow::Result;
use tokio::io::{AsyncRead, sink};

use super::runner::{Runner, run_script};

/// `$1` is the path, `$2` the length or `gzip`, and the rest a command. Only a whole file takes the place of the old one, and
/// gets its mode. A link stays, and its target is replaced; the dot keeps a line end in that name. `serve/e2b/watch.py` knows
/// the names of the part.
const WRITE: &str = r#"set -e; to=$1; size=$2; shift 2; export LC_ALL=C
[ ! -L "$to" ] || { to=$(readlink -f "$to" && echo .) || { echo "it is a link that leads nowhere" >&2; exit 1; }; to=${to%??}; }
[ ! -e "$to" ] || [ -f "$to" ] || { echo "it is a folder or a device" >&2; exit 1; }
[ ! -e "$to" ] || [ -w "$to" ] || { echo "it is read-only" >&2; exit 1; }
[ -d "${to%/*}/" ] || mkdir -p "${to%/*}/"
part=${to%/*}/.k3d-gpu-$$; trap 'rm -f "$part"' EXIT; trap 'exit 1' HUP TERM PIPE
if [ -e "$to" ]; then umask 077; else part=$part-new; fi
if [ "$size" = gzip ]; then gzip -dc >"$part"; else cat >"$part"; [ "$(stat -c %s "$part")" = "$size" ]; fi
[ $# = 0 ] || "$@" "$part"
if [ -e "$to" ]; then chown "$(stat -c %u:%g "$to")" "$part" 2>/dev/null || true; chmod "$(stat -c %a "$to")" "$part"; fi
mv -f "$part" "$to"; trap - EXIT"#;

/// Either tells a whole content from one that was cut off.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Plain { length: u64 },
    Gzip,
}

pub(crate) struct NewFile<'a> {
    /// It has a slash.
    pub(crate) path: &'a str,
    pub(crate) encoding: Encoding,
    /// A command, or none. It gets the finished file as its last argument, before that takes its place.
    pub(crate) last_step: &'a [&'a str],
}

impl NewFile<'_> {
    /// Makes the folders above it too.
    pub(crate) async fn write(&self, runner: &impl Runner, content: impl AsyncRead + Unpin) -> Result<()> {
        let size = match self.encoding {
            Encoding::Plain { length } => length.to_string(),
            Encoding::Gzip => "gzip".into(),
        };
        run_script(runner, WRITE, &[&[self.path, &size], self.last_step].concat(), content, sink()).await
    }
}
