#!/bin/sh
# The password goes in on stdin, where no list of processes shows it.
set -eu
chown redis /data
exec setpriv --reuid redis --regid redis --init-groups redis-server - <<CONFIG
dir /data
appendonly yes
requirepass $(cat /secrets/redis)
CONFIG
