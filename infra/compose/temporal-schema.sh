#!/bin/sh
# Creates or upgrades Temporal's two databases.
set -eu

sql() {
    temporal-sql-tool --plugin postgres12 --endpoint postgres --port 5432 --user temporal "$@"
}

prepare() {
    sql --database "$1" create-database
    sql --database "$1" setup-schema --version 0.0
    sql --database "$1" update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

prepare temporal temporal
prepare temporal_visibility visibility
