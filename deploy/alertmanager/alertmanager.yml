# Replace the receivers with your own, and this file is ready to use. If you already have a
# config, copy into it the route under `routes`, the inhibit rules and the receivers.
route:
  receiver: lbt-ticket
  routes:
    - matchers: ['alertname=~"Lbt.*"']
      receiver: lbt-ticket
      # For the alerts that Prometheus raises. `tap` is from [notify.labels].
      group_by: [alertname, severity, tap, team]
      # Keep both well under the sensor's alerts.hold, or a short alert may notify nobody.
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h
      routes:
        - matchers: ['severity="info"']
          receiver: lbt-nobody
        # One page for each incident. Every sensor that sees the incident gives it the same key.
        - matchers: ['severity="critical"', 'incident_role="lead"']
          receiver: lbt-page
          group_by: [incident]
        # The incident's other alerts add detail, and wake nobody.
        - matchers: ['incident!=""']
          receiver: lbt-ticket
          group_by: [incident]
        - matchers: ['severity="critical"']
          receiver: lbt-page

inhibit_rules:
  # A NAK storm also causes refused NAKs and slow recovery, so those alerts add nothing.
  - source_matchers: ['alertname="LbtNakStorm"']
    target_matchers: ['alertname=~"LbtHighNcfRatio|LbtSlowRecovery"']
    equal: [tap, source, group]
  - source_matchers: ['alertname="LbtAlertUndelivered"']
    target_matchers: ['alertname="LbtNotificationsFailing"']
    equal: [instance]

receivers:
  - name: lbt-page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: lbt-ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
  - name: lbt-nobody
