# Runs as it is beside one sensor. Otherwise take the job and the rule file into your own config.
global:
  evaluation_interval: 15s

rule_files:
  - lbt-sensor.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # The rules that say a sensor is down know the job by this name.
  - job_name: lbt-sensor
    scrape_interval: 15s
    # For a sensor with a token and TLS:
    # scheme: https
    # authorization: { credentials_file: /etc/prometheus/lbt-sensor.token }
    # tls_config: { ca_file: /etc/prometheus/ca.pem }
    static_configs:
      - targets: ["127.0.0.1:19780"]
        # In a fleet, the same as under [notify.labels] on those sensors:
        # labels: { tap: ny4-core }
