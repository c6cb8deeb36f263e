# This file is ready to use on a host with one sensor. If you already have a config, copy the
# job and the rule file into it.
global:
  evaluation_interval: 15s

rule_files:
  - lbt-sensor.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # Keep this name. The rules that report a sensor as down use it.
  - job_name: lbt-sensor
    scrape_interval: 15s
    # For a sensor with a token and TLS:
    # scheme: https
    # authorization: { credentials_file: /etc/prometheus/lbt-sensor.token }
    # tls_config: { ca_file: /etc/prometheus/ca.pem }
    static_configs:
      - targets: ["127.0.0.1:19780"]
        # With several mirrors, use the same label as in those sensors' [notify.labels]:
        # labels: { tap: ny4-core }
