#!/usr/bin/env bash
# Runs the sample job as an ordinary user, prints its logs, and exits as it did.
# shellcheck source=infra/kind/common.sh
source "$(dirname "$0")/common.sh"
need kubectl

token=$(kubectl --namespace default create token muster-user --audience muster)

# The image has the CLI, so this machine needs no Python. The token stays off command lines.
muster() {
    # shellcheck disable=SC2016
    { echo "$token"; cat; } | kubectl --namespace muster-system exec --stdin deployment/muster -- \
        env MUSTER_SERVER=https://127.0.0.1:8080 MUSTER_CA_FILE=/etc/muster/tls/ca.crt \
        sh -c 'read -r token; MUSTER_TOKEN=$token exec muster "$@"' sh "$@"
}

if kubectl --namespace default get podgroup sample >/dev/null 2>&1; then
    muster delete sample </dev/null
fi
muster submit --follow --timeout 5m - <infra/sample-job.yaml
