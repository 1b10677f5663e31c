#!/bin/sh
# Read from stdin, and followed there by calls of k3d_run. The names have a prefix, as in witness.sh.
# shellcheck disable=SC2030,SC2031 # The command itself gets PATH as it was.
# The shell's own remarks, such as "Killed", are not the command's.
exec 3>&2 2>/dev/null
k3d_tools=/k3d-gpu/tools/bin
k3d_shell=$(command -v bash || command -v sh)
k3d_kills() (
  PATH=$PATH:$k3d_tools
  grep '^oom_kill ' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control
)
# A later line's timeout would end all that has this shell's mark; see witness.sh. No subshell, which has it too.
k3d_has_left_nothing() {
  set -- /proc/[0-9]*/limits
  [ "$(PATH=$PATH:$k3d_tools grep -l "^Max resident set  *$((K3D_GPU_EXEC * 1024)) " "$@")" = "/proc/$$/limits" ]
}
k3d_before=$(k3d_kills)
# Prints <$1> before the line $2 and, if this shell stays, after it on both streams. The brackets keep `env` from doing so.
k3d_run() {
  # The witness would lay an earlier kill for memory to this line.
  [ "$(k3d_kills)" = "$k3d_before" ] || exit
  printf '<%s>' "$1"
  # By a pipe, a line has no limit on its length.
  printf %s "$2" | "$k3d_shell" -c "eval \"\$(PATH=\$PATH:$k3d_tools; cat)\"" 2>&3 3>&- || exit
  [ "$(k3d_kills)" = "$k3d_before" ] && k3d_has_left_nothing || exit 0
  printf '<%s>' "$1" && printf '<%s>' "$1" >&3 || exit 0
}
