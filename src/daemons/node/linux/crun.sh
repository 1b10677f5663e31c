#!/bin/sh
# Stands in for runc. containerd.rs sets $crun, and adds the line that runs runc itself.
uses_crun=true last='' root='' bundle=''
for word; do
  [ "$last" != --root ] || root=$word
  [ "$last" != --pid-file ] || bundle=${word%/*}
  # From a user namespace crun cannot reach what it is to mount. bundle.rs marks such a bundle, and only runc has a state.json.
  if [ -e "$word/user-namespace" ] || [ -e "$root/$word/state.json" ]; then uses_crun=false; fi
  last=$word
done
if $uses_crun; then
  # crun does not give an exec its container's oom_score_adj, so it gets that by inheritance. Otherwise the kernel would end
  # the sandbox, and not the command that passes the memory limit.
  case " $* " in *" exec "*)
    # This file's line has no end, so its read counts as failed. If the container is gone, crun says so.
    read -r init 2>/dev/null <"$bundle/init.pid"
    read -r score 2>/dev/null <"/proc/$init/oom_score_adj" && echo "$score" >/proc/self/oom_score_adj
    ;;
  esac
  exec "${crun:?}" "$@"
fi
