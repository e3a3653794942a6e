apiVersion: v2
name: muster
description: Gang scheduling for Kubernetes, with every job a Temporal workflow
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
