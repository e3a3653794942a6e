global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [/etc/monitoring/alerts.yml]
scrape_configs:
  - job_name: muster
    static_configs: [{targets: ["muster:8080"]}]
