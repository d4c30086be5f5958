{{- define "nsq-operator.monitoringMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nsq-operator.labels" . | fromYaml | merge (deepCopy .Values.monitoring.labels) | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "nsq-operator.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nsq-operator.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.podMonitor.interval | quote }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ printf "%s-nsqd" .Release.Name | quote }}
  {{- include "nsq-operator.monitoringMetadata" . | nindent 2 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespace }}
    matchNames: [{{ . | quote }}]
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: nsq-operator
      app.kubernetes.io/component: nsqd
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.monitoring.podMonitor.interval | quote }}
      # The dashboard and the alerts take a job for a cluster, and an instance for a broker.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_label_app_kubernetes_io_instance]
          separator: /
          targetLabel: job
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
{{- end }}

{{- if .Values.monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "nsq-operator.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
