# Scrapes one hubd. For a cluster, list every node, and not their load balancer.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: bulkhub
    static_configs:
      - targets: ["127.0.0.1:7000"]
    # Unless Prometheus is a local caller, it needs one of auth.tokens with can: [metrics]:
    # authorization:
    #   credentials_file: /etc/prometheus/bulkhub-token
