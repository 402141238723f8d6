# Prometheus alerts for mxq-servers that are scraped as the job mxq, and for commands' progress.
groups:
  - name: mxq
    rules:
      - alert: MxqNoServers
        expr: absent(up{job="mxq"}) or max by (job, namespace, service) (up{job="mxq"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No mxq server is up.

      - alert: MxqServerDown
        expr: up{job="mxq"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # A server whose device fails exits and is restarted, so it is never down for long.
      - alert: MxqServerRestarting
        expr: changes(process_start_time_seconds{job="mxq"}[30m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} restarted {{ $value }} times in 30 minutes."

      # The other codes are the client's doing, or mean that the server is full.
      - alert: MxqCallsFailing
        expr: |
          sum without (method, code) (
            rate(mxq_requests_total{job="mxq", code=~"INTERNAL|UNKNOWN|DATA_LOSS|UNAVAILABLE"}[5m]))
          / sum without (method, code) (rate(mxq_requests_total{job="mxq"}[5m])) > 0.01
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls."

      - alert: MxqCallsRefused
        expr: |
          sum without (method, code) (
            rate(mxq_requests_total{job="mxq", code="RESOURCE_EXHAUSTED"}[5m]))
          / sum without (method, code) (rate(mxq_requests_total{job="mxq"}[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} is full, and refuses {{ $value | humanizePercentage }} of its calls.

      - alert: MxqCallsQueued
        expr: avg_over_time(mxq_requests_queued{job="mxq"}[5m]) > 8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | printf "%.0f" }} calls wait for {{ $labels.device }} on {{ $labels.instance }}.

      - alert: MxqResidentMemoryFull
        expr: mxq_resident_bytes{job="mxq"} / mxq_resident_limit_bytes{job="mxq"} > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Resident tensors take {{ $value | humanizePercentage }} of their memory
            on {{ $labels.device }} of {{ $labels.instance }}.

      - alert: MxqNonFiniteBlocks
        expr: increase(mxq_nonfinite_blocks_total{job="mxq"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Clients of {{ $labels.instance }} sent NaN or Inf, and those blocks became all NaN."

  - name: mxq-jobs
    rules:
      # A job that was killed says for good that it runs, so after a day it is let go. One that has
      # planned nothing is still downloading.
      - alert: MxqJobStalled
        expr: |
          (time() - mxq_job_last_progress_time_seconds{command!=""} > 600 < 86400)
          and mxq_job_running == 1 and mxq_job_planned_bytes > 0
        labels:
          severity: warning
        annotations:
          summary: "mxq {{ $labels.command }} to {{ $labels.output }} has made no progress for 10 minutes."

      # A gateway keeps a job's last word for good.
      - alert: MxqJobFailed
        expr: mxq_job_failed{command!=""} == 1 and time() - mxq_job_last_progress_time_seconds < 3600
        labels:
          severity: warning
        annotations:
          summary: "mxq {{ $labels.command }} to {{ $labels.output }} has failed."
