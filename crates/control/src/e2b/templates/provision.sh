#!/bin/sh
# Gives an image what E2B's clients count on: their shell, the tools of their checks for readiness, and `user`.
set -eu
missing=
for need in bash:bash sudo:sudo curl:curl ss:iproute2 pgrep:procps; do
  command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
# shellcheck disable=SC2046,SC2086
if [ -z "$missing" ]; then
  :
elif command -v apt-get >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends ca-certificates $missing
elif command -v apk >/dev/null; then
  apk add --no-cache ca-certificates $missing
elif command -v dnf >/dev/null; then
  dnf install -qy $(echo $missing | sed 's/iproute2/iproute/; s/procps/procps-ng/')
else
  echo "The image has no apt-get, apk or dnf, so it must bring these itself:$missing" >&2
  exit 1
fi
id user >/dev/null 2>&1 || useradd --create-home --shell /bin/bash user || adduser -D -s /bin/bash user
