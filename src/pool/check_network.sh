#!/bin/sh
# Ends with 0 once this pod cannot connect to the API server, which always listens and which no pool allows.
# A network plugin may take some seconds to filter a new pod.
fail() {
  echo "$1; or run without confinement: k3d-gpu sandbox up --allow-open-network"
  exit 1
}
host=${KUBERNETES_SERVICE_HOST:?} port=${KUBERNETES_SERVICE_PORT:?}
# shellcheck disable=SC2016
if command -v bash >/dev/null && command -v timeout >/dev/null; then
  connects() { timeout 1 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$host" "$port"; }
elif command -v python3 >/dev/null; then
  connects() { python3 -I -S -c 'import socket, sys; socket.create_connection(sys.argv[1:], 1)' "$host" "$port"; }
elif command -v nc >/dev/null; then
  connects() { nc -w 1 "$host" "$port" </dev/null; }
else
  fail "the image has no bash, python3 or nc with which to check its network. Add one"
fi
for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
  # Twice, since one packet may be lost.
  connects 2>/dev/null || connects 2>/dev/null || exit 0
  sleep 1
done
fail "the cluster does not enforce NetworkPolicy: a sandbox reached the API server. Use a network plugin that does"
