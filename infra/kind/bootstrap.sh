#!/usr/bin/env bash
# Creates a kind cluster with Temporal, Muster and the example queues. Run again, it upgrades.
# shellcheck source=infra/kind/common.sh
source "$(dirname "$0")/common.sh"
need docker kind kubectl helm

mkdir -p "$(dirname "$KUBECONFIG")"
if grep -qxF "$CLUSTER" <<<"$(kind get clusters)"; then
    kind export kubeconfig --name "$CLUSTER"
else
    kind create cluster --name "$CLUSTER" --config infra/kind/cluster.yaml --wait 3m
fi

# A tag of the image's own id makes Helm restart the replicas exactly when the code has changed.
docker build --tag muster:kind .
id=$(docker image inspect --format '{{.Id}}' muster:kind)
tag=kind-${id:7:12}
docker tag muster:kind "muster:$tag"
kind load docker-image --name "$CLUSTER" "muster:$tag"

kubectl apply --filename infra/kind/temporal.yaml
kubectl --namespace temporal rollout status deployment/temporal --timeout 5m
helm upgrade --install muster infra/helm/muster --namespace muster-system --create-namespace \
    --values infra/kind/values.yaml --set-string "image.tag=$tag" --wait --timeout 10m
kubectl apply --filename infra/queues.yaml --filename infra/kind/user.yaml

echo "Muster is ready. Run infra/kind/run-sample.sh, or: export KUBECONFIG=$KUBECONFIG"
