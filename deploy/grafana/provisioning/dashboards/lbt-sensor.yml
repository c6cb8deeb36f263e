apiVersion: 1
providers:
  - name: lbt-sensor
    type: file
    folder: LBT-RM
    options:
      path: /usr/share/lbt-sensor/grafana/dashboards
