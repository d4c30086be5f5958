apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nsq-operator.labels" . | nindent 4 }}
spec:
  # Operators do not elect a leader, so an old one stops before its successor starts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "nsq-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nsq-operator.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "nsq-operator.image" (list .Values.image "image" .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          env:
            - name: NSQ_OPERATOR_NSQD_IMAGE
              value: {{ include "nsq-operator.image" (list .Values.nsqd.image "nsqd.image" .Chart.AppVersion) | quote }}
            - name: NSQ_OPERATOR_ETCD_IMAGE
              value: {{ include "nsq-operator.image" (list .Values.etcd.image "etcd.image" "") | quote }}
            - name: NSQ_OPERATOR_CLUSTER_DOMAIN
              value: {{ required "set clusterDomain" .Values.clusterDomain | quote }}
            - name: NSQ_OPERATOR_LOG_LEVEL
              value: {{ .Values.logLevel | quote }}
            - name: NSQ_OPERATOR_LOG_FORMAT
              value: {{ .Values.logFormat | quote }}
            - name: NSQ_OPERATOR_METRICS_ADDRESS
              value: "0.0.0.0:8080"
            {{- with .Values.watchNamespace }}
            - name: NSQ_OPERATOR_WATCH_NAMESPACE
              value: {{ . | quote }}
            {{- end }}
            - name: NSQ_OPERATOR_INSTANCE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: metrics
              containerPort: 8080
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
