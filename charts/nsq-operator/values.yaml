# The operator's image. None is published: build it with `cargo xtask images` and push it.
image:
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For the operator's own image, as [{name: ...}]. A cluster's pods take theirs from
# spec.podTemplate.spec.imagePullSecrets.
imagePullSecrets: []

nsqd:
  # For every cluster that does not set spec.image. A change rolls those clusters.
  image:
    repository: ""
    # Empty means the chart's appVersion.
    tag: ""

etcd:
  # For every cluster that does not set spec.etcd.image. The program must be /usr/local/bin/etcd.
  image:
    repository: gcr.io/etcd-development/etcd
    tag: v3.6.16

# The only namespace to watch. Empty means all.
watchNamespace: ""

# The Kubernetes cluster's DNS domain. It is written into certificates and etcd's member list, so
# set it before the first NsqCluster is made.
clusterDomain: cluster.local

crds:
  # Whether this release installs and upgrades the CRDs. Uninstalling always keeps them.
  install: true

# error, warn, info or debug
logLevel: info
# text or json
logFormat: text

# Both need the Prometheus Operator's CRDs.
monitoring:
  podMonitor:
    # Scrapes the operator, and the brokers of every cluster that it watches.
    enabled: false
    interval: 15s
  prometheusRule:
    # The alerts of deploy/monitoring/alerts.yaml.
    enabled: false
  # For both, if your Prometheus selects them by label, as in {release: kube-prometheus-stack}.
  labels: {}

# These apply to the operator's own pod.
resources:
  requests:
    cpu: 20m
    memory: 64Mi
nodeSelector: {}
tolerations: []
