# Leave this file out if Grafana already has your Prometheus.
apiVersion: 1
datasources:
  - name: lbt-sensor Prometheus
    uid: lbt-sensor-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Prometheus's scrape interval. If this value is too low, graphs of rates are empty.
      timeInterval: 15s
