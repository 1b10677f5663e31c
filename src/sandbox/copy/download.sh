#!/bin/sh
# Writes a tar of the path $1 to stdout: of a folder's contents, or of one file. With a name in $4, the archive has the path
# under that name. $2 is what to say if there is no such path, and $3 the script that kills a command by its mark.
[ -e "$1" ] || { echo "$2" >&2 && exit 1; }
# The input ends only if the reader has gone. tar and the wrapper would then wait on a full pipe for ever.
exec 4<&0
(read -r _ <&4; exec sh -c "$3" "$K3D_GPU_EXEC") >/dev/null 2>&1 &
watcher=$!
trap 'kill $watcher' EXIT
if [ "${4:-.}" != . ]; then
  cd "${1%"$4"*}" || exit
  set -- -cf - -- "$4"
elif [ -d "$1" ]; then
  cd "$1" || exit
  set -- -cf - .
else
  cd "${1%/*}/" || exit
  set -- -chf - "./${1##*/}"
fi
exec 3>&1
said=$(LC_ALL=C tar "$@" 2>&1 >&3)
code=$?
[ $code != 0 ] || exit 0
# GNU tar also fails for a file that grows or goes while it is read, though its archive is sound.
! printf '%s\n' "$said" |
  grep -v -e ': file changed as we read it$' -e ': File removed before we read it$' -e ': socket ignored$' >&2 &&
  [ $code = 1 ]
