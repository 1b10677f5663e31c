#!/bin/sh
# Leaves busybox, its libraries and a script that copies folders of an image into their volumes, once for each pod.
set -e
cd /k3d-gpu/tools
cp -f /bin/busybox sh
cp -f sh cp
awk '$6 ~ /\.so/ { print $6 }' /proc/self/maps | sort -u | while read -r library; do cp -f "$library" .; done
loader=$(find "$PWD" -name 'ld-*' | head -n 1)
cat >fill <<END
#!$loader $PWD/sh
[ ! -e $PWD/filled ] || exit 0
for folder; do [ ! -d "\$folder" ] || $loader $PWD/cp -RPp "\$folder/." "/k3d-gpu\$folder"; done
: >$PWD/filled
END
chmod +x fill
