{{- define "mxq.jobSpec" -}}
{{- $convert := .Values.convert }}
{{- if not $convert.volume }}{{ fail "convert.volume must hold the model" }}{{ end }}
{{- if and $convert.volume.hostPath (gt (int $convert.parts) 1) (not $convert.pod.nodeSelector) }}
{{- fail "with a hostPath, parts on several nodes would succeed and leave no model; set convert.pod.nodeSelector" }}
{{- end }}
{{- $folders := list }}
{{- range $key := list "model" "output" }}
{{- $folder := print "/data/" (get $convert $key) | clean }}
{{- if not (hasPrefix "/data/" $folder) }}
{{- fail (printf "convert.%s must name a folder within the volume" $key) }}
{{- end }}
{{- if has $folder $folders }}{{ fail "convert.output is convert.model" }}{{ end }}
{{- $folders = append $folders $folder }}
{{- end -}}
completionMode: Indexed
completions: {{ int $convert.parts }}
parallelism: {{ int $convert.parts }}
backoffLimitPerIndex: 3 # A part that is run again keeps the shards that it has finished.
podFailurePolicy:
  rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
    - {action: FailJob, onExitCodes: {operator: In, values: [2]}} # A wrong flag.
template:
  metadata:
    labels:
      {{- include "mxq.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: convert
  spec:
    {{- include "mxq.pod" $convert | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: convert
        {{- include "mxq.container" (list $ $convert) | nindent 8 }}
        command: [mxq, convert]
        args:
          - --part=$(JOB_COMPLETION_INDEX)/{{ int $convert.parts }}
          {{- include "mxq.literalArguments" (concat $folders ($convert.flags | default list)) | indent 10 }}
        volumeMounts:
          - {name: data, mountPath: /data}
    volumes:
      - {{ merge (dict "name" "data") $convert.volume | toJson }}
{{- end }}

{{- if .Values.convert.enabled }}
{{- $spec := include "mxq.jobSpec" . }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so other values make another.
  name: {{ include "mxq.name" . }}-convert-{{ sha256sum $spec | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "mxq.releaseLabels" . | nindent 4 }}
    app.kubernetes.io/component: convert
spec:
  {{- $spec | nindent 2 }}
{{- end }}
