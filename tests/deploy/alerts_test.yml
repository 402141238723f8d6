# For `promtool test rules`. In each case, server a has the trouble and server b comes close to it.
rule_files: [../../deploy/helm/mxq/files/alerts.yml]

tests:
  - name: servers go down one by one, and then vanish
    interval: 1m
    input_series:
      - {series: 'up{job="mxq", instance="a"}', values: 1x4 0x15 stale}
      - {series: 'up{job="mxq", instance="b"}', values: 1x4 0x3 1x5 0x5 stale}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
    alert_rule_test:
      - {alertname: MxqServerDown, eval_time: 8m}
      - alertname: MxqServerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxq, instance: a}
            exp_annotations: {summary: a does not answer.}
      - {alertname: MxqNoServers, eval_time: 14m}
      - &no_servers
        alertname: MxqNoServers
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, job: mxq}
            exp_annotations: {summary: No mxq server is up.}
      - {<<: *no_servers, eval_time: 30m}

  - name: restarts
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="mxq", instance="a"}', values: 1x4 2x4 3x4 4x4}
      - {series: 'process_start_time_seconds{job="mxq", instance="b"}', values: 1x4 2x4 3x9}
    alert_rule_test:
      - alertname: MxqServerRestarting
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxq, instance: a}
            exp_annotations: {summary: a restarted 3 times in 30 minutes.}

  - name: errors that are the server's, and those that are not
    interval: 1m
    input_series:
      - {series: 'mxq_requests_total{job="mxq", instance="a", method="Quantize", code="OK"}', values: 0+880x20}
      - {series: 'mxq_requests_total{job="mxq", instance="a", method="Quantize", code="UNAVAILABLE"}', values: 0+20x20}
      - {series: 'mxq_requests_total{job="mxq", instance="a", method="ReadTensor", code="RESOURCE_EXHAUSTED"}', values: 0+100x20}
      - {series: 'mxq_requests_total{job="mxq", instance="b", method="Quantize", code="INVALID_ARGUMENT"}', values: 0+951x20}
      - {series: 'mxq_requests_total{job="mxq", instance="b", method="Quantize", code="INTERNAL"}', values: 0+9x20}
      - {series: 'mxq_requests_total{job="mxq", instance="b", method="Quantize", code="RESOURCE_EXHAUSTED"}', values: 0+40x20}
      - {series: 'mxq_requests_total{job="mxq", instance="idle", method="Quantize", code="INTERNAL"}', values: 7x20}
    alert_rule_test:
      - {alertname: MxqCallsFailing, eval_time: 9m}
      - alertname: MxqCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: mxq, instance: a}
            exp_annotations: {summary: a fails 2% of its calls.}
      - alertname: MxqCallsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxq, instance: a}
            exp_annotations: {summary: "a is full, and refuses 10% of its calls."}

  - name: a queue that stays, and one that passes
    interval: 1m
    input_series:
      - {series: 'mxq_requests_queued{job="mxq", instance="a", device="cuda:0"}', values: 20x20}
      - {series: 'mxq_requests_queued{job="mxq", instance="b", device="cuda:0"}', values: 0x9 200x4 0x5}
    alert_rule_test:
      - alertname: MxqCallsQueued
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxq, instance: a, device: "cuda:0"}
            exp_annotations: {summary: "20 calls wait for cuda:0 on a."}

  - name: resident memory that is full, and a server that has none
    interval: 1m
    input_series:
      - {series: 'mxq_resident_bytes{job="mxq", instance="a", device="cpu"}', values: 95x20}
      - {series: 'mxq_resident_limit_bytes{job="mxq", instance="a", device="cpu"}', values: 100x20}
      - {series: 'mxq_resident_bytes{job="mxq", instance="b", device="cpu"}', values: 90x20}
      - {series: 'mxq_resident_limit_bytes{job="mxq", instance="b", device="cpu"}', values: 100x20}
      - {series: 'mxq_resident_bytes{job="mxq", instance="none", device="cpu"}', values: 0x20}
      - {series: 'mxq_resident_limit_bytes{job="mxq", instance="none", device="cpu"}', values: 0x20}
    alert_rule_test:
      - alertname: MxqResidentMemoryFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxq, instance: a, device: cpu}
            exp_annotations: {summary: Resident tensors take 95% of their memory on cpu of a.}

  - name: one non-finite block, and a restart after old ones
    interval: 1m
    input_series:
      - {series: 'mxq_nonfinite_blocks_total{job="mxq", instance="a"}', values: 0x4 1x20}
      - {series: 'mxq_nonfinite_blocks_total{job="mxq", instance="b"}', values: 9x4 0x20}
    alert_rule_test:
      - alertname: MxqNonFiniteBlocks
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxq, instance: a}
            exp_annotations: {summary: "Clients of a sent NaN or Inf, and those blocks became all NaN."}
      - {alertname: MxqNonFiniteBlocks, eval_time: 20m}

  - name: a job stalls, one goes on, one has failed, and one downloads
    interval: 1m
    input_series:
      - {series: 'mxq_job_last_progress_time_seconds{command="convert", output="a"}', values: 0+60x5 300x1500}
      - {series: 'mxq_job_running{command="convert", output="a"}', values: 1x1505}
      - {series: 'mxq_job_planned_bytes{command="convert", output="a"}', values: 9x1505}
      - {series: 'mxq_job_planned_bytes{command="convert", output="b"}', values: 9x30}
      - {series: 'mxq_job_planned_bytes{command="compress", output="c"}', values: 9x30}
      - {series: 'mxq_job_failed{command="compress", output="c"}', values: 1x70}
      - {series: 'mxq_job_failed{command="convert", output="b"}', values: 0x30}
      - {series: 'mxq_job_planned_bytes{command="convert", output="d"}', values: 0x30}
      - {series: 'mxq_job_running{command="convert", output="d"}', values: 1x30}
      - {series: 'mxq_job_last_progress_time_seconds{command="convert", output="d"}', values: 0x30}
      - {series: 'mxq_job_last_progress_time_seconds{command="convert", output="b"}', values: 0+60x30}
      - {series: 'mxq_job_running{command="convert", output="b"}', values: 1x30}
      - {series: 'mxq_job_last_progress_time_seconds{command="compress", output="c"}', values: 0x70}
      - {series: 'mxq_job_running{command="compress", output="c"}', values: 0x30}
    alert_rule_test:
      - {alertname: MxqJobStalled, eval_time: 14m}
      - alertname: MxqJobStalled
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, command: convert, output: a}
            exp_annotations: {summary: mxq convert to a has made no progress for 10 minutes.}
      - {alertname: MxqJobStalled, eval_time: 25h}
      - alertname: MxqJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, command: compress, output: c}
            exp_annotations: {summary: mxq compress to c has failed.}
      - {alertname: MxqJobFailed, eval_time: 65m}
