#!/bin/sh
# Installs the Debian packages that are named, unless the image has them all.
set -eu
if ! dpkg -s "$@" >/dev/null 2>&1; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
    rm -rf /var/lib/apt/lists/*
fi
