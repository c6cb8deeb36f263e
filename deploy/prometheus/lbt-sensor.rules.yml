groups:
  # increase() does not count the first value of a series, and a receiver's series start with its
  # first losses.
  # So these rules count the whole value of a new series, unless the sensor is new too.
  - name: lbt-sensor.records
    interval: 15s
    rules:
      - record: source_receiver:lbt_lost:increase1m
        expr: |
          (lbt_lost_total unless lbt_lost_total offset 1m)
            and on (job, instance) lbt_sensor_build_info offset 1m
          or increase(lbt_lost_total[1m])
      - record: source_receiver:lbt_unrecovered:increase1m
        expr: |
          (lbt_unrecovered_total unless lbt_unrecovered_total offset 1m)
            and on (job, instance) lbt_sensor_build_info offset 1m
          or increase(lbt_unrecovered_total[1m])
      - record: receiver:lbt_host_lost:increase1m
        expr: |
          (lbt_host_lost_total unless lbt_host_lost_total offset 1m)
            and on (job, instance) lbt_sensor_build_info offset 1m
          or increase(lbt_host_lost_total[1m])

      # The rules above keep one series for each sensor. These count a loss once, however many
      # sensors saw it.
      - record: fleet_source_receiver:lbt_lost:increase1m
        expr: max by (source, group, receiver) (source_receiver:lbt_lost:increase1m)
      - record: fleet_source_receiver:lbt_unrecovered:increase1m
        expr: max by (source, group, receiver, reason) (source_receiver:lbt_unrecovered:increase1m)

      # What each counter gained since the last evaluation, so sum_over_time() gives an exact total.
      # A series that is new or was reset counts in full, unless the sensor is new too.
      # The two offsets must differ by this group's interval. The first waits for a slow scrape.
      - record: source_receiver:lbt_lost:delta
        expr: |
          (last_over_time(lbt_lost_total[5m] offset 15s)
              - last_over_time(lbt_lost_total[5m] offset 30s) >= 0
            or last_over_time(lbt_lost_total[5m] offset 15s)
              and on (job, instance) last_over_time(lbt_sensor_build_info[5m] offset 30s)) > 0
      - record: source_receiver:lbt_unrecovered:delta
        expr: |
          (last_over_time(lbt_unrecovered_total[5m] offset 15s)
              - last_over_time(lbt_unrecovered_total[5m] offset 30s) >= 0
            or last_over_time(lbt_unrecovered_total[5m] offset 15s)
              and on (job, instance) last_over_time(lbt_sensor_build_info[5m] offset 30s)) > 0
      - record: instance:lbt_all_lost:delta
        expr: |
          (last_over_time(lbt_all_lost_total[5m] offset 15s)
              - last_over_time(lbt_all_lost_total[5m] offset 30s) >= 0
            or last_over_time(lbt_all_lost_total[5m] offset 15s)
              and on (job, instance) last_over_time(lbt_sensor_build_info[5m] offset 30s))
      - record: instance:lbt_all_unrecovered:delta
        expr: |
          (last_over_time(lbt_all_unrecovered_total[5m] offset 15s)
              - last_over_time(lbt_all_unrecovered_total[5m] offset 30s) >= 0
            or last_over_time(lbt_all_unrecovered_total[5m] offset 15s)
              and on (job, instance) last_over_time(lbt_sensor_build_info[5m] offset 30s))

  # The sensor sends its own alerts. These rules raise only the alerts that it cannot send.
  - name: lbt-sensor.alerts
    interval: 15s
    rules:
      - alert: LbtSensorDown
        expr: up{job="lbt-sensor"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The sensor {{ $labels.instance }} does not answer"
          description: "Its mirror may be unwatched. Check `systemctl status lbt-sensor` there."
      - alert: LbtSensorAbsent
        expr: absent(up{job="lbt-sensor"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus has no sensor to scrape"
          description: "Check the targets of the job lbt-sensor."
      - alert: LbtAlertUndelivered
        expr: |
          lbt_alerts_firing{severity="critical"} > 0
          unless on (job, instance) increase(lbt_sensor_notifications_failed_total[1m]) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.alert }} fires on {{ $labels.instance }}, which can tell nobody"
          description: "It has no target, or all fail. Read the alert at its /api/v1/alerts."
      - alert: LbtNotificationsFailing
        expr: increase(lbt_sensor_notifications_failed_total[1m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot notify {{ $labels.kind }} {{ $labels.target }}"
          description: "The sensor's log has the cause."
      - alert: LbtNotificationsDropped
        expr: increase(lbt_sensor_notifications_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Alerts of {{ $labels.instance }} never reached {{ $labels.target }}"
          description: "The target refused them, or notify.backlog was full."
      - alert: LbtReloadFailed
        expr: lbt_sensor_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new config"
          description: "It runs on the old one, and would not start again. Run `lbt-sensor check-config`."
      - alert: LbtAlertsOmitted
        expr: lbt_alerts_omitted > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no room for {{ $value }} alerts"
          description: "Raise limits.alerts."
      - alert: LbtSeriesOmitted
        expr: lbt_sensor_series_omitted > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} leaves {{ $value }} series out of its metrics"
          description: "Dashboards lack some sources. Raise limits.metric_series."
