{{- if .Values.server.enabled }}
{{- if and .Values.tls.mutual (not .Values.tls.secretName) }}
{{- fail "tls.mutual needs tls.secretName" }}
{{- end }}
{{- range .Values.server.flags }}
{{- with regexFind "^--(device|(health-|metrics-)listen|grace-seconds)\\b" . }}
{{- fail (printf "the chart sets %s, so server.flags cannot" .) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mxq.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.server.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxSurge: 0 # There may be no GPU to spare.
      maxUnavailable: {{ toJson .Values.server.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "mxq.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "mxq.serverLabels" . | nindent 8 }}
    spec:
      {{- include "mxq.pod" .Values.server | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.server.graceSeconds 5 }}
      containers:
        - name: server
          {{- include "mxq.container" (list $ .Values.server) | nindent 10 }}
          command: [mxq-server]
          args:
            - --device={{ if .Values.server.gpus }}all{{ else }}cpu{{ end }}
            - --listen=0.0.0.0:50051
            - --health-listen=0.0.0.0:50052
            - --metrics-listen=0.0.0.0:9464
            - --grace-seconds={{ int .Values.server.graceSeconds }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/etc/mxq/tls.crt
            - --tls-key=/etc/mxq/tls.key
            {{- end }}
            {{- if .Values.tls.mutual }}
            - --tls-client-ca=/etc/mxq/ca.crt
            {{- end }}
            {{- if .Values.token.secretName }}
            - --token-file=/etc/mxq/token
            {{- end }}
            {{- include "mxq.literalArguments" .Values.server.flags | indent 12 }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          # Probes speak no TLS and send no token, so they have a port of their own.
          startupProbe: {grpc: {port: 50052}, periodSeconds: 2, failureThreshold: 90}
          readinessProbe: {grpc: {port: 50052}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {grpc: {port: 50052}, timeoutSeconds: 5, failureThreshold: 6}
          volumeMounts:
            - {name: secrets, mountPath: /etc/mxq, readOnly: true}
      volumes:
        - name: secrets
          projected:
            sources:
              {{- with .Values.tls.secretName }}
              - secret: {name: {{ toJson . }}}
              {{- end }}
              {{- with .Values.token.secretName }}
              - secret: {name: {{ toJson . }}, items: [{key: token, path: token}]}
              {{- end }}
{{- end }}
