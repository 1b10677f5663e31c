#!/bin/sh
# Functions that run a command and write markers of its start and its end, which wrapper.rs reads.
# The names have a prefix, since a variable that the command inherits must keep its value.
# shellcheck disable=SC2030,SC2031 # The command itself gets PATH as it was.
k3d_waits_as=0
k3d_given=
k3d_tools=/k3d-gpu/tools/bin
k3d_ticks=0 k3d_cpu=0 k3d_peak=0
k3d_write() {
  # The command may have left a full pipe non-blocking.
  k3d_tries=0
  until printf '\377%s%s%03d%07d%010d%015d' "$k3d_mark" "$1" "$2" "$k3d_waits_as" "$k3d_cpu" "$k3d_peak" ||
    [ $((k3d_tries += 1)) = 300 ]; do sleep 1; done
}
k3d_write_both() {
  k3d_write "$@" >&3
  k3d_write "$@"
}
k3d_end() {
  k3d_write_both "$@"
  exit "$2"
}
# Input that comes after this shell has ended, even the end of input, makes Kubernetes drop the markers that are still on their
# way. A terminal's input has no end.
k3d_outlast_input() {
  if [ -t 0 ]; then sleep 1; else cat >/dev/null; fi
}
# When this shell ends, Kubernetes drops the output that a slow reader has not yet taken. So after more than a pipe's worth
# it waits, and gives its process id to be ended by.
k3d_decide_to_wait() {
  k3d_waits_as=$$
  while read -r k3d_name k3d_count; do
    [ "$k3d_name" != wchar: ] || [ "$k3d_count" -gt 65536 ] || k3d_waits_as=0
  done </proc/self/io
}
k3d_count_kills() {
  for k3d_file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r k3d_name k3d_count; do
      [ "$k3d_name" != oom_kill ] || k3d_kills=$k3d_count
    done <"$k3d_file"
  done
}
# The CPU time of the command and of all that it has waited for, in hundredths of a second, and the container's peak memory.
k3d_measure() {
  read -r k3d_rest </proc/$$/stat
  # shellcheck disable=SC2086
  set -- ${k3d_rest##*) }
  k3d_cpu=$((${14:-0} + ${15:-0} - k3d_ticks))
  k3d_ticks=$((k3d_ticks + k3d_cpu))
  read -r k3d_peak </sys/fs/cgroup/memory.peak || read -r k3d_peak </sys/fs/cgroup/memory/memory.max_usage_in_bytes
}
# A local node makes this file in a sandbox that has passed its disk limit. It removes a request once it has counted afresh.
k3d_full=/dev/shm/.k3d-gpu-full
k3d_await_count() {
  true >"$k3d_full-$k3d_mark"
  k3d_tries=0
  while [ -e $k3d_full ] && [ -e "$k3d_full-$k3d_mark" ] && [ $((k3d_tries += 1)) -le 500 ]; do
    PATH=$PATH:$k3d_tools sleep 0.02
  done
}
k3d_find() {
  k3d_code=127
  k3d_rest=$PATH:
  case $1 in */*) k3d_rest=: ;; esac
  while [ -n "$k3d_rest" ]; do
    k3d_file=${k3d_rest%%:*}
    k3d_file=${k3d_file:+$k3d_file/}$1
    k3d_rest=${k3d_rest#*:}
    [ ! -f "$k3d_file" ] || [ ! -x "$k3d_file" ] || return 0
    [ -z "$1" ] || [ ! -e "$k3d_file" ] || k3d_code=126
  done
  k3d_end N "$k3d_code"
}
k3d_check_interpreter() {
  read -r k3d_first k3d_second k3d_rest <"$k3d_file"
  case $k3d_first in
  '#!') [ -e "$k3d_second" ] || k3d_end I 127 ;;
  '#!'*) [ -e "${k3d_first#??}" ] || k3d_end I 127 ;;
  esac
}
# $1 is the mark, $2 the folder to run the command in or empty, and $3 whose command it is.
k3d_begin() {
  k3d_mark=$1
  k3d_folder=$2
  k3d_whose=$3
  k3d_count_kills
  k3d_before=$k3d_kills
}
# For a subshell, which becomes the command.
k3d_exec() {
  shift 3
  [ -z "$SANDBOX_MAX_FILE_BYTES" ] || ulimit -f $((SANDBOX_MAX_FILE_BYTES / 512))
  [ ! -e $k3d_full ] || k3d_await_count
  # Linux ignores the limit on resident memory, and every descendant inherits it, whatever its environment or session.
  # shellcheck disable=SC3045
  ulimit -m "$k3d_mark"
  k3d_file=/dev/shm/.k3d-gpu-$k3d_mark
  [ ! -e "$k3d_file" ] || k3d_given=$(PATH=$PATH:$k3d_tools && cat "$k3d_file" && rm -f "$k3d_file")
  k3d_file=/tmp/.k3d-gpu-variables
  # shellcheck source=/dev/null
  [ "$k3d_whose" != user ] || [ ! -r $k3d_file ] || . $k3d_file
  eval "$k3d_given"
  [ -z "$k3d_folder" ] || cd "$k3d_folder" || k3d_end D 125
  k3d_find "$1"
  k3d_check_interpreter
  export K3D_GPU_EXEC="$k3d_mark"
  k3d_write S 0
  # A busybox that finds cat with no PATH would also prefer its own applet to the program on PATH.
  if PATH=/dev/null command -v cat >/dev/null; then
    k3d_name=$1
    shift
    # shellcheck disable=SC3038
    exec -a "$k3d_name" "$k3d_file" "$@" 2>&3 3>&-
  fi
  exec "$@" 2>&3 3>&-
}
k3d_report() {
  k3d_measure
  k3d_count_kills
  if [ "$k3d_kills" != "$k3d_before" ]; then
    k3d_write_both M "$k3d_code"
  elif [ "$k3d_code" != 0 ] && [ -e $k3d_full ]; then
    k3d_write_both F "$k3d_code"
  else
    k3d_write_both E "$k3d_code"
  fi
}
# Takes the arguments of k3d_begin, and then the command.
k3d_run_once() {
  k3d_begin "$@"
  (k3d_exec "$@")
  k3d_code=$?
  PATH=$PATH:$k3d_tools
  k3d_decide_to_wait
  k3d_report
  [ "$k3d_waits_as" = 0 ] || K3D_GPU_EXEC=$k3d_mark exec sleep 3600
  k3d_outlast_input
  exit "$k3d_code"
}
# The same as a container's first process, which the command cannot kill. Its node loses no output.
k3d_run_as_init() {
  k3d_begin "$@"
  (k3d_exec "$@")
  k3d_code=$?
  k3d_report
  exit "$k3d_code"
}
# The same after the command's input and its script, for a shell that goes on to read its next call.
k3d_run_and_stay() {
  k3d_input=$1
  k3d_given=$2
  shift 2
  k3d_begin "$@"
  printf %s "$k3d_input" | k3d_exec "$@"
  k3d_code=$?
  k3d_report
}
# The shell's own remarks, such as "Killed", are not the command's.
exec 3>&2 2>/dev/null
# A command may signal its whole process group.
trap : HUP INT QUIT TERM USR1 USR2 ALRM
