#!/bin/sh
# Leaves busybox, its libraries, and a program that runs a script in any image as `sh -c` would.
# With an argument, also the runtime and the programs that `sandbox cp`, `--from`, `status` and `mcp` need.
set -e
cd /k3d-gpu/tools
cp -f /bin/busybox sh
cp -f sh cp
# shellcheck disable=SC2016
/bin/busybox awk '$6 ~ /\.so/ { print $6 }' /proc/self/maps | sort -u | while read -r library; do cp -f "$library" .; done
loader=$(find "$PWD" -maxdepth 1 -name 'ld-*' | head -n 1)
cat >run <<END
#!$loader $PWD/sh
cp() { $loader $PWD/cp "\$@"; }
script=\$1
shift
eval "\$script"
END
chmod +x run
[ $# -gt 0 ] || exit 0

mkdir -p bin runtime
ln -f sh busybox
for name in cat chmod chown cp du find grep head mkdir mktemp mv nc readlink rm sleep stat tail tar xargs; do
  printf '#!/bin/sh\nexec %s "$@"\n' "${loader:+$loader --library-path $PWD }$PWD/busybox $name" >"bin/$name"
done
# The image may have another C library, so the runtime comes with its own.
cp -f /usr/local/bin/k3d-gpu runtime
while read -r library; do cp -f "$library" runtime; done </etc/k3d-gpu/libraries
loader=$(find "$PWD/runtime" -name 'ld-*' | head -n 1)
printf '#!/bin/sh\nexec %s runtime\n' "${loader:+$loader --library-path $PWD/runtime }$PWD/runtime/k3d-gpu" >bin/serve
chmod +x bin/*
