# Built from the Dockerfile, and pushed where the cluster can pull it.
image:
  repository: "" # It may end in a tag or a digest of its own.
  tag: "" # The chart's appVersion if empty.

# amd.com/gpu for the rocm image.
gpuResource: nvidia.com/gpu

server:
  enabled: true
  replicas: 2 # With autoscaling, the fewest.
  gpus: 1 # For each pod. With 0 it computes on the CPU.
  graceSeconds: 30 # For calls to end when a pod stops.
  maxUnavailable: 1 # In an upgrade, or while nodes are drained.
  flags: [] # More for mxq-server, such as --max-streams=256.
  resources:
    requests: {cpu: 4, memory: 3Gi} # Lower these too if you set limits below them.
  pod: {} # Merged into the pod's spec: nodeSelector, runtimeClassName, imagePullSecrets and so on.

tls:
  secretName: "" # A Secret with tls.crt and tls.key.
  mutual: false # Require client certificates that its ca.crt has signed.

token:
  secretName: "" # A Secret with the key token.

# Needs mxq_requests_queued in the custom metrics API, as prometheus-adapter serves it.
autoscaling:
  enabled: false
  maxReplicas: 8
  queuedCallsPerPod: 4

# A ServiceMonitor and a PrometheusRule, and a ConfigMap for Grafana's dashboard sidecar.
monitoring:
  enabled: false
  labels: {} # Those by which your Prometheus selects them, such as release: prometheus.
  jobAlerts: false # Alert on every stalled or failed job too. Turn it on in one release only.

# An Indexed Job of `mxq convert --part`. Its pods compute by themselves, and use no server.
convert:
  enabled: false
  volume: {} # One that all pods can write, such as persistentVolumeClaim: {claimName: models}.
  model: "" # Folders within the volume.
  output: ""
  parts: 4
  gpus: 0
  flags: [] # More for mxq convert, such as --for=sglang.
  resources:
    requests: {cpu: 4, memory: 2Gi}
  pod: {} # securityContext.runAsUser must be able to write the output. It is 65534 by default.
