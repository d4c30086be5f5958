{{- /* Helm never upgrades a chart's crds/ folder, so these are templates. crd-files links to the generated ones. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "crd-files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- /* Deleting a CRD would delete every resource of its kind. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- else }}
{{- fail "crd-files is empty: it must be a link to the repository's crds folder" }}
{{- end }}
{{- end }}
