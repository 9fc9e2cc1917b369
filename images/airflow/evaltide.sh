#!/bin/sh
# evaltide, pointed at the compose file's Postgres and Redis unless the environment names others.
set -eu
if [ -r /secrets/postgres ]; then
    export EVALTIDE_DATABASE_URL="${EVALTIDE_DATABASE_URL:-postgresql://evaltide:$(cat /secrets/postgres)@postgres/evaltide}"
    export EVALTIDE_BROKER_URL="${EVALTIDE_BROKER_URL:-redis://:$(cat /secrets/redis)@redis/0}"
fi
exec /opt/evaltide/bin/evaltide "$@"
