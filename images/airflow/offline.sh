#!/bin/sh
# For a machine with no image registry, or whose containers cannot reach the package indexes: makes the base image
# and fetches the wheels out here. Needs mmdebstrap, and Python 3.11 with pip.
# Afterwards: export EVALTIDE_FLEET_BASE=evaltide/fleet-base
set -eu
cd "$(dirname "$0")/../.."
if ! docker image inspect evaltide/fleet-base >/dev/null 2>&1; then
    packages=$(sed -n 's/^RUN ensure \([^&]*\).*/\1/p' images/airflow/Dockerfile | xargs)
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | grep -m 1 '^http' || true)
    archive=$(mktemp --suffix .tar)
    trap 'rm -f "$archive"' EXIT
    mmdebstrap --variant=apt --include="$packages" bookworm "$archive" $mirror
    docker import "$archive" evaltide/fleet-base
fi
mkdir -p .wheels
echo '*' >.wheels/.gitignore
python3.11 -m pip wheel --quiet --wheel-dir .wheels --constraint constraints.txt '.[fleet]' hatchling \
    async-timeout  # which redis needs on Debian's Python, but may not on this one
rm .wheels/evaltide-*.whl
