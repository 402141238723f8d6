{{- if and .Values.server.enabled .Values.monitoring.enabled }}
{{- $metadata := include "mxq.metadata" . | fromYaml }}
{{- $_ := merge $metadata.labels (.Values.monitoring.labels | default dict) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ toJson $metadata }}
spec:
  jobLabel: app.kubernetes.io/name # The alerts and the dashboard expect job="mxq".
  selector:
    matchLabels:
      {{- include "mxq.serverLabels" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- /* Each release alerts on its own servers alone. */}}
  {{- $own := printf `job="mxq", namespace=%q, service=%q` .Release.Namespace $metadata.name }}
  {{- $groups := (.Files.Get "files/alerts.yml" | replace `job="mxq"` $own | fromYaml).groups }}
  groups: {{ ternary $groups (initial $groups) .Values.monitoring.jobAlerts | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "labels" (dict "grafana_dashboard" "1")) $metadata | toJson }}
data:
  mxq.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
