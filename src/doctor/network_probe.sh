#!/bin/sh
# usage: GATEWAY PORT REFUSED-NAME BEACON PORT
# Prints the first line that the gateway answers for a refused name, and the first from the beacon, each after its label.
# shellcheck disable=SC2016
if command -v bash >/dev/null && command -v timeout >/dev/null; then
  ask() { timeout 2 bash -c 'exec 3<>"/dev/tcp/$0/$1" && printf "%s\r\n\r\n" "$2" >&3 && cat <&3' "$@"; }
elif command -v nc >/dev/null; then
  # The gateway takes the end of the input for a caller that has gone.
  ask() { { printf '%s\r\n\r\n' "$3" && sleep 1; } | nc -w 2 "$1" "$2"; }
else
  exit 127
fi
first_line() {
  read -r line
  echo "$1 $line"
}
ask "$1" "$2" "CONNECT $3:443 HTTP/1.1" | first_line gateway &
ask "$4" "$5" "GET / HTTP/1.1" | first_line beacon
wait
