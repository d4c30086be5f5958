# A topic on the cluster in cluster.yaml, with three replicas of each partition.
apiVersion: nsq-operator.dev/v1alpha1
kind: NsqTopic
metadata:
  name: orders
spec:
  cluster: demo
  partitions: 10
  channels:
    - name: billing
