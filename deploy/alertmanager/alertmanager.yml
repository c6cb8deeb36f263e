# Replace the receivers with your own, and this file is ready to use. If you already have a
# config, copy into it the route under `routes`, the inhibit rules and the receivers.
route:
  receiver: lbt-ticket
  routes:
    - matchers: ['alertname=~"Lbt.*"']
      receiver: lbt-ticket
      # `tap` is from [notify.labels], and `team` from the inventory.
      group_by: [alertname, severity, tap, team]
      # Keep both well under the sensor's alerts.hold, or a short alert may notify nobody.
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h
      routes:
        - matchers: ['severity="critical"']
          receiver: lbt-page
        - matchers: ['severity="info"']
          receiver: lbt-nobody

inhibit_rules:
  # A sensor that sees no frames cannot tell whether sources are running. Exits and losses that
  # it did see still page. With several mirrors, set `tap`. Otherwise one quiet mirror mutes
  # these alerts for all mirrors.
  - source_matchers: ['alertname="LbtMirrorQuiet"', 'severity="critical"']
    target_matchers: ['alertname=~"LbtSourceSilent|LbtSourceMissing|LbtSourcesUnreachable|LbtMirrorLoss"']
    equal: [tap]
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
