#!/usr/bin/env bash
# Runs PostgreSQL on loopback, with TLS and the user test:sesame-4711, until it is sent SIGTERM.
#
#   serve_postgres.sh PORT FOLDER      FOLDER is empty, and is removed at the end
set -euo pipefail
port=$1 folder=$2
cd "$folder"
trap 'kill -QUIT $(jobs -p) 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
trap exit TERM

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=postgres -days 2 \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
  -keyout server.key -out server.crt
chmod 600 server.key
echo sesame-4711 >password

# PostgreSQL refuses to run as root.
as=()
if [[ $EUID == 0 ]]; then
  chown -R nobody .
  as=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi
"${as[@]}" initdb --no-sync --locale=C --encoding=UTF8 --auth=scram-sha-256 \
  --username=test --pwfile=password data
"${as[@]}" postgres -D data -h 127.0.0.1 -p "$port" -k '' -c max_connections=300 -c fsync=off \
  -c ssl=on -c ssl_cert_file="$folder/server.crt" -c ssl_key_file="$folder/server.key" &
wait
