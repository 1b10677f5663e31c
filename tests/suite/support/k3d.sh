#!/bin/sh
# Stands in for k3d v5.9.0 and, under the name docker, for Docker 26, in their own words and exit codes.
# Docker's objects are files in $HOME/docker. A file fail-VERB or hang-VERB makes that call fail or hang.
cd "$HOME" || exit
PATH=$PATH:/usr/bin:/bin
mkdir -p docker/container docker/volume docker/network
token=K10-cluster-secret

log() {
  line="time=\"2026-01-01T00:00:00Z\" level=$1 msg=\"$2\""
  if [ "$1" = info ]; then printf '%s\n' "$line"; else printf '%s\n' "$line" >&2; fi
}
hang_if_asked() {
  [ -e "hang-$1" ] || return 0
  sleep 600 &
  echo $! >hung
  wait
}
name_the_host() { printf '127.0.0.1\tlocalhost\n172.18.0.1 host.k3d.internal\n' >hosts; }
delete() {
  # k3d finds the network by a node's labels, and does nothing at all without a container.
  [ ! -e list ] || rm -f docker/network/k3d-gpu
  [ -z "$(ls docker/container)" ] || rm -f list docker/container/* docker/volume/*
}

if [ "${0##*/}" = docker ]; then
  case "$1 $2" in
  "info "*) cat info 2>/dev/null || echo '{"NCPU":2}' ;;
  "ps "*) ls docker/container ;;
  *" ls") ls "docker/$1" ;;
  "rm --force") rm "docker/container/$3" ;;
  *" rm") rm "docker/$1/$3" ;;
  "system df")
    echo '{"Containers":[{"Names":"k3d-gpu-server-0","Size":"71.9kB","Mounts":"k3d-gpu-images,6695f9"},' \
      '{"Names":"other","Size":"1GB","Mounts":"other"}],"Volumes":[{"Name":"k3d-gpu-images","Size":"0B"},' \
      '{"Name":"6695f9","Size":"1.5GB"},{"Name":"other","Size":"7GB"}]}'
    ;;
  "exec "*)
    shift
    case $2 in
    cat) exec cat hosts ;;
    sh) exec sh -c "$(echo "$4" | sed 's|/etc/||')" "$5" "$6" ;;
    esac
    [ "$5" = ls ] || echo "$*" >>calls
    printf '%s\n' 'REF TYPE DIGEST SIZE PLATFORMS LABELS' 'example.com/a:1 manifest sha256:11 1.5 MiB linux/amd64 -' \
      'sha256:22 manifest sha256:11 1.5 MiB linux/amd64 -'
    ;;
  "logs "*)
    [ -e list ] || { echo "Error response from daemon: No such container: $4" >&2 && exit 1; }
    echo "$4 starts with $token"
    [ ! -e node-log ] || cat node-log >&2
    ;;
  esac
  exit
fi

echo "$* KUBECONFIG=$KUBECONFIG" >>calls
[ "$2" = create ] || hang_if_asked "${2:-version}"
if [ -e "fail-$2" ]; then
  log error "the node's environment is K3S_TOKEN=$token"
  log fatal "$(cat "fail-$2")"
  exit 1
fi
case "$1 $2" in
"--version ") echo "k3d version v$(cat version 2>/dev/null || echo 5.9.0)" ;;
"cluster list") log warning something && { cat list 2>/dev/null || echo '[]'; } ;;
"cluster create")
  cp "$4" config.json
  grep envVar "$4" | cut -d '"' -f 4 | while read -r line; do eval "echo $line"; done >node-environment
  grep -q default-runtime=nvidia "$4" && sed -i 's/"env":/"Cmd":["server","--default-runtime=nvidia"],&/' made
  name_the_host
  touch docker/network/k3d-gpu docker/volume/k3d-gpu-images docker/container/k3d-gpu-tools
  hang_if_asked create
  mv docker/container/k3d-gpu-tools docker/container/k3d-gpu-server-0
  cp made list
  [ -e node-log ] || exit 0
  log error "Failed Cluster Start: Node k3d-gpu-server-0 failed to get ready: context deadline exceeded"
  if grep -q '"disableRollback": true' "$4"; then
    log fatal "Cluster creation FAILED, rollback deactivated."
  else
    delete
    log fatal "Cluster creation FAILED, all changes have been rolled back!"
  fi
  exit 1
  ;;
"cluster start") cp made list && name_the_host ;;
"cluster stop") sed -i 's/"serversRunning":1/"serversRunning":0/' list ;;
"cluster delete") delete && rm -f list ;;
"kubeconfig get") cat real-kubeconfig ;;
"image import")
  failed="failed to import images in node 'k3d-gpu-server-0'"
  if grep -q '"serversRunning":0' list; then
    log error "$failed: Error response from daemon: container 23b0abcd is not running"
  elif ! tar -tf "$5" 2>/dev/null | grep -q manifest.json; then
    log error "$failed: Exec process failed with exit code '1': Logs from failed access process:\\nctr: unexpected EOF\\r\\n"
  elif tar -tf "$5" | grep -q other-platform; then
    log error "$failed: Exec process failed with exit code '1': Logs from failed access process:\\nctr: content digest sha256:33: not found"
  fi
  log info "Successfully imported 1 image(s) into 1 cluster(s)"
  ;;
esac
