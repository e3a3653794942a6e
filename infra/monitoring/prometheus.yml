# Scrapes Muster outside Kubernetes: prometheus --config.file=infra/monitoring/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: muster
    static_configs:
      # Each replica's MUSTER_LISTEN. Behind a load balancer, their counters would be mixed up.
      - targets: ["127.0.0.1:8080"]
