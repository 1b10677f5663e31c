#!/bin/sh
# The start of each script that containerd runs in place of runc. containerd.rs sets $handler and $program.
case " $* " in
*" create "*) /proc/1/exe local create "${handler:?}" "$@" </dev/null || exit ;;
*" exec "*)
  last=
  for word; do
    if [ "$last" = --process ] && grep -qF "\"args\":[\"${program:?}\"," "$word"; then exec /proc/1/exe local exec "$0" "$@"; fi
    last=$word
  done
  [ "$handler" != nvidia ] || /proc/1/exe local gpu-exec "$@" </dev/null || exit
  ;;
esac
