# A cluster on nodes of its own, with only declared topics. Put in your own class and node label.
apiVersion: nsq-operator.dev/v1alpha1
kind: NsqCluster
metadata:
  name: payments
spec:
  replicas: 6
  storage:
    size: 200Gi
    storageClassName: fast-ssd
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {memory: 4Gi}
  config:
    autoCreateTopics: false
    autoCreateChannels: false
  podTemplate:
    spec:
      nodeSelector:
        pool: messaging
---
apiVersion: nsq-operator.dev/v1alpha1
kind: NsqTopic
metadata:
  name: payment-events
spec:
  cluster: payments
  topicName: Payment_Events
  partitions: 12
  replicationFactor: 3
  minInSync: 2
  retention: 7d
  deletionPolicy: Retain
  channels:
    - name: ledger
      maxAttempts: 5
      deadLetterTopic: payment-events-dead
    - name: audit
---
apiVersion: nsq-operator.dev/v1alpha1
kind: NsqTopic
metadata:
  name: payment-events-dead
spec:
  cluster: payments
  deletionPolicy: Retain
