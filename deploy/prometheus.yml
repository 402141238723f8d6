# Watches an mxq-server and a Pushgateway on this machine:
#   prometheus --config.file=deploy/prometheus.yml
rule_files: [helm/mxq/files/alerts.yml]
scrape_configs:
  - job_name: mxq
    scrape_interval: 5s
    static_configs:
      - targets: ["127.0.0.1:9464"]
  - job_name: pushgateway
    scrape_interval: 5s
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9091"]
