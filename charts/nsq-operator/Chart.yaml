apiVersion: v2
name: nsq-operator
description: Runs replicated NSQ clusters and their topics on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
