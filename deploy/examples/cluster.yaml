# Three brokers and their etcd. Clients connect to demo:4150, or look topics up at demo:4161.
apiVersion: nsq-operator.dev/v1alpha1
kind: NsqCluster
metadata:
  name: demo
spec:
  replicas: 3
