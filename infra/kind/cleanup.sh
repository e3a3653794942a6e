#!/usr/bin/env bash
# Deletes the kind cluster, with everything in it.
# shellcheck source=infra/kind/common.sh
source "$(dirname "$0")/common.sh"
need kind

kind delete cluster --name "$CLUSTER"
rm -f "$KUBECONFIG"
