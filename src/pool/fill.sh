#!/bin/sh
# Runs in the sandbox's image before its container does, once for each pod. The volumes are below /k3d-gpu. It copies each
# folder that is named into its volume, and gives the sandbox's user a name, which ssh, git and Python ask for. What cannot
# be read is left out, as the sandbox could not read it either. container.rs sets $user.
tools=/k3d-gpu/tools
[ ! -e $tools/filled ] || exit 0
for folder; do [ ! -d "$folder" ] || cp -RPp "$folder/." "/k3d-gpu$folder"; done

# Copies the file /etc/$1, with each further argument as a line unless it has that id.
copy_with() {
  file=$1
  ids=
  shift
  [ ! -r "/etc/$file" ] || while IFS= read -r line || [ -n "$line" ]; do
    printf '%s\n' "$line"
    line=${line#*:*:}
    ids="$ids ${line%%:*} "
  done <"/etc/$file"
  for line; do
    id=${line#*:*:}
    case $ids in *" ${id%%:*} "*) ;; *) printf '%s\n' "$line" ;; esac
  done
}
copy_with passwd "sandbox:x:${user:?}:$user::/tmp:/bin/sh" >$tools/passwd
copy_with group "sandbox:x:$user:" k3d-gpu:x:61000: >$tools/group

# The image's own settings come last, and so win.
settings=/k3d-gpu/tmp/.gitconfig
[ ! -d /k3d-gpu/tmp ] || [ -e $settings ] ||
  printf '[%s]\n\t%s\n' safe 'directory = *' user 'name = sandbox' user 'email = sandbox@localhost' \
    include 'path = /etc/gitconfig' >$settings
: >$tools/filled
