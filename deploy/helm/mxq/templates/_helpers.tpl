{{/* Short enough for the suffixes that other names add. */}}
{{- define "mxq.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-mxq") (contains "mxq" .Release.Name) }}
{{- if gt (len $name) 40 }}
{{- $name = print (trunc 33 $name | trimSuffix "-") "-" (sha256sum $name | trunc 6) }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "mxq.releaseLabels" -}}
app.kubernetes.io/name: mxq
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "mxq.serverLabels" -}}
{{ include "mxq.releaseLabels" . }}
app.kubernetes.io/component: server
{{- end }}

{{/* The name and labels of an object that belongs to the servers. */}}
{{- define "mxq.metadata" -}}
name: {{ include "mxq.name" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "mxq.serverLabels" . | nindent 2 }}
{{- end }}

{{/* A list of arguments that stay as they are: Kubernetes would expand $(NAME) in them. */}}
{{- define "mxq.literalArguments" -}}
{{- range . }}
- {{ replace "$" "$$" . | toJson }}
{{- end }}
{{- end }}

{{/* What every pod's spec has, under the user's own. Takes .Values.server or .Values.convert. */}}
{{- define "mxq.pod" -}}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $defaults := dict "automountServiceAccountToken" false "securityContext" $security }}
{{- mergeOverwrite $defaults (.pod | default dict) | toYaml }}
{{- end }}

{{/* What every container has. Takes a list of $ and .Values.server or .Values.convert. */}}
{{- define "mxq.container" -}}
{{- $ := first . }}
{{- $workload := last . }}
{{- $repository := required "image.repository must name an image of mxq" $.Values.image.repository }}
{{- $gpus := dict }}
{{- if $workload.gpus }}
{{- if dig "resources" "limits" $.Values.gpuResource "" $workload }}
{{- fail (printf "set gpus, and no limit on %s" $.Values.gpuResource) }}
{{- end }}
{{- $gpus = dict "limits" (dict $.Values.gpuResource $workload.gpus) }}
{{- end }}
{{- $tag := print ":" ($.Values.image.tag | default $.Chart.AppVersion) -}}
image: {{ print $repository (ternary "" $tag (contains ":" (base $repository))) | toJson }}
resources: {{ merge $gpus ($workload.resources | default dict) | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
