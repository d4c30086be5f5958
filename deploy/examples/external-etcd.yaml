# Brokers that keep their metadata in an etcd that you run. The Secret holds ca.crt, tls.crt and tls.key.
apiVersion: nsq-operator.dev/v1alpha1
kind: NsqCluster
metadata:
  name: shared
spec:
  etcd:
    external:
      endpoints:
        - https://etcd-0.etcd.infra.svc:2379
        - https://etcd-1.etcd.infra.svc:2379
        - https://etcd-2.etcd.infra.svc:2379
      tlsSecretName: etcd-client
