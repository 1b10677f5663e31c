#!/bin/sh
# Stands in for runc. containerd.rs sets $crun.
# crun does not give an exec its container's oom_score_adj, so it gets that by inheritance. Otherwise the kernel would end
# the sandbox, and not the command that passes the memory limit.
case " $* " in *" exec "*)
  last=
  for word; do
    [ "$last" != --pid-file ] || bundle=${word%/*}
    last=$word
  done
  # This file's line has no end, so its read counts as failed. If the container is gone, crun says so.
  read -r init 2>/dev/null <"$bundle/init.pid"
  read -r score 2>/dev/null <"/proc/$init/oom_score_adj" && echo "$score" >/proc/self/oom_score_adj
  ;;
esac
exec "${crun:?}" "$@"
