#!/bin/sh
# Makes the cluster on the first start, then serves it.
set -eu
PATH="$(echo /usr/lib/postgresql/*/bin):$PATH"
as_postgres="setpriv --reuid postgres --regid postgres --init-groups"
if [ ! -d /data/cluster ]; then
    rm -rf /data/new
    chown postgres /data
    install -m 600 -o postgres /secrets/postgres /tmp/password
    $as_postgres initdb --pgdata /data/new --username evaltide --pwfile /tmp/password --auth scram-sha-256 --auth-local trust
    rm /tmp/password
    echo "host all all all scram-sha-256" >>/data/new/pg_hba.conf
    echo "CREATE DATABASE evaltide" | $as_postgres postgres --single -D /data/new postgres
    mv /data/new /data/cluster
fi
install -d -o postgres /var/run/postgresql
exec $as_postgres postgres -D /data/cluster -c listen_addresses='*' -c max_connections=300
