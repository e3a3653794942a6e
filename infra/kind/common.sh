# What the scripts in this folder share. They never touch the user's own kubeconfig.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

CLUSTER=${MUSTER_KIND_CLUSTER:-muster}
export KUBECONFIG=${XDG_STATE_HOME:-$HOME/.local/state}/muster/kind/$CLUSTER.kubeconfig

need() {
    for program in "$@"; do
        command -v "$program" >/dev/null || { echo "error: $program is not on PATH" >&2; exit 1; }
    done
}
