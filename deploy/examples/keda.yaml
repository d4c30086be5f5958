# Scales the Deployment `billing` by the depth of the channel in topic.yaml. It needs KEDA.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef:
    name: billing
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: nsq
      metadata:
        # KEDA calls from its own namespace, so name the cluster's: here, `default`.
        nsqLookupdHTTPAddresses: demo.default.svc:4161
        topic: orders
        channel: billing
        # One pod for this many waiting messages.
        depthThreshold: "100"
