#!/bin/sh
# One step of a copy into a sandbox; upload.rs takes them in turn. $1 is the step, $2 the target, $3 the target if $2 is a
# folder, and $4 the name of the hidden folder that the files wait in.
# shellcheck disable=SC2317 # The plan calls `folder` and `overwrite`.
set -e
to=$2
[ ! -d "$to" ] || to=$3
if [ -d "$to" ]; then stage=$to/$4; else stage=${to%/*}/$4; fi
refuse() {
  echo "$*" >&2
  exit 1
}
case $1 in
look)
  # Prints who owns a new file, and then what the target has under the names on stdin. No name has two slashes.
  mkdir -p "$stage"
  stat -c '%u:%g//' "$stage"
  if [ -d "$to" ]; then
    cd "$to"
    xargs -0 stat -c '%f %h %u:%g %n//' 2>/dev/null || [ $? = 123 ] || refuse "the image needs xargs"
  elif [ -e "$to" ] || [ -L "$to" ]; then
    stat -c '%f %h %u:%g .//' "$to"
  fi
  ;;
receive)
  trap 'rm -rf "$stage"' EXIT
  umask 0
  tar -xof - -C "$stage"
  [ -e "$stage/whole" ]
  folder() { [ -w "$to$1" ] || refuse "$to$1: Permission denied"; }
  overwrite() { if [ -d "$to$1" ] || [ ! -w "$to$1" ]; then refuse "$to$1 is no file that may be written"; fi; }
  # shellcheck source=/dev/null
  . "$stage/plan"
  trap - EXIT
  ;;
move)
  trap 'rm -rf "$stage"' EXIT
  umask 0
  folder() { :; }
  overwrite() {
    cat "$stage/item$1" >"$to$1"
    rm -f "$stage/item$1"
  }
  # shellcheck source=/dev/null
  . "$stage/plan"
  if [ -d "$to" ]; then
    # Hard links take one process and no room. They cannot cross into another volume, so what is left is copied.
    cp -RPlf "$stage/item/." "$to/" 2>/dev/null || said=$(LC_ALL=C cp -RPf "$stage/item/." "$to/" 2>&1) ||
      ! echo "$said" | grep -v 'are the same file$' >&2
  elif [ -e "$stage/item" ]; then
    mv -f "$stage/item" "$to"
  fi
  ;;
discard)
  # tar may still be writing. It ends once its folder is gone.
  tries=0
  until rm -rf "$stage" 2>/dev/null; do [ $((tries += 1)) -lt 50 ]; done
  ;;
esac
