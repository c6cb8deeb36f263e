# promtool test rules lbt-sensor.test.yml
rule_files: [lbt-sensor.rules.yml]
evaluation_interval: 15s

tests:
  - name: a series born in a burst counts in full, for a minute
    interval: 15s
    input_series:
      - series: 'lbt_sensor_build_info{job="lbt-sensor", instance="s1"}'
        values: 1x40
      - series: 'lbt_lost_total{job="lbt-sensor", instance="s1", receiver="10.2.1.10"}'
        values: _x8 500x30
      - series: 'lbt_unrecovered_total{job="lbt-sensor", instance="s1", receiver="10.2.1.10"}'
        values: _x8 500x30
      - series: 'lbt_host_lost_total{job="lbt-sensor", instance="s1", receiver="10.2.1.10"}'
        values: _x8 500x30
    promql_expr_test:
      - expr: 'sum(source_receiver:lbt_lost:increase1m)'
        eval_time: 2m15s
        exp_samples:
          - { labels: '{}', value: 500 }
      - expr: 'sum(source_receiver:lbt_lost:increase1m)'
        eval_time: 4m
        exp_samples:
          - { labels: '{}', value: 0 }
      - expr: 'sum(source_receiver:lbt_unrecovered:increase1m)'
        eval_time: 2m15s
        exp_samples:
          - { labels: '{}', value: 500 }
      - expr: 'sum(source_receiver:lbt_unrecovered:increase1m)'
        eval_time: 4m
        exp_samples:
          - { labels: '{}', value: 0 }
      - expr: 'sum(receiver:lbt_host_lost:increase1m)'
        eval_time: 2m15s
        exp_samples:
          - { labels: '{}', value: 500 }
      - expr: 'sum(receiver:lbt_host_lost:increase1m)'
        eval_time: 4m
        exp_samples:
          - { labels: '{}', value: 0 }

  - name: old losses are no burst when scraping begins
    interval: 15s
    input_series:
      - series: 'lbt_sensor_build_info{job="lbt-sensor", instance="s1"}'
        values: 1x40
      - series: 'lbt_lost_total{job="lbt-sensor", instance="s1", receiver="10.2.1.10"}'
        values: 500x40
      - series: 'lbt_unrecovered_total{job="lbt-sensor", instance="s1", receiver="10.2.1.10"}'
        values: 500x40
      - series: 'lbt_host_lost_total{job="lbt-sensor", instance="s1", receiver="10.2.1.10"}'
        values: 500x40
    promql_expr_test:
      - expr: 'sum(source_receiver:lbt_lost:increase1m)'
        eval_time: 30s
        exp_samples:
          - { labels: '{}', value: 0 }
      - expr: 'sum(source_receiver:lbt_unrecovered:increase1m)'
        eval_time: 30s
        exp_samples:
          - { labels: '{}', value: 0 }
      - expr: 'sum(receiver:lbt_host_lost:increase1m)'
        eval_time: 30s
        exp_samples:
          - { labels: '{}', value: 0 }

  - name: one missed scrape pages nobody, a minute of them does
    interval: 15s
    input_series:
      - series: 'up{job="lbt-sensor", instance="s1"}'
        values: 1 0 1 1 0x20
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1m30s
        exp_samples: []
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 2m30s
        exp_samples:
          - { labels: '{alertname="LbtSensorDown"}', value: 1 }

  - name: a job without targets
    interval: 15s
    input_series:
      - series: 'other{job="lbt-sensor", instance="s1"}'
        values: 1x40
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="LbtSensorAbsent"}', value: 1 }

  - name: an alert that the sensor delivers is not raised again
    interval: 15s
    input_series:
      - series: 'up{job="lbt-sensor", instance="s1"}'
        values: 1x100
      - series: 'lbt_alerts_firing{job="lbt-sensor", instance="s1", alert="LbtSourceExited", severity="critical"}'
        values: 1x100
      - series: 'lbt_sensor_notifications_failed_total{job="lbt-sensor", instance="s1", target="a"}'
        values: 0x100
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples: []

  - name: nor while one of its targets works
    interval: 15s
    input_series:
      - series: 'up{job="lbt-sensor", instance="s1"}'
        values: 1x100
      - series: 'lbt_alerts_firing{job="lbt-sensor", instance="s1", alert="LbtSourceExited", severity="critical"}'
        values: 1x100
      - series: 'lbt_sensor_notifications_failed_total{job="lbt-sensor", instance="s1", target="a"}'
        values: 0x100
      - series: 'lbt_sensor_notifications_failed_total{job="lbt-sensor", instance="s1", target="b"}'
        values: 0+1x100
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="LbtNotificationsFailing"}', value: 1 }

  - name: but when all fail
    interval: 15s
    input_series:
      - series: 'up{job="lbt-sensor", instance="s1"}'
        values: 1x100
      - series: 'lbt_alerts_firing{job="lbt-sensor", instance="s1", alert="LbtSourceExited", severity="critical"}'
        values: 1x100
      - series: 'lbt_sensor_notifications_failed_total{job="lbt-sensor", instance="s1", target="a"}'
        values: 0+1x100
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="LbtAlertUndelivered"}', value: 1 }

  - name: or it has none
    interval: 15s
    input_series:
      - series: 'up{job="lbt-sensor", instance="s1"}'
        values: 1x100
      - series: 'lbt_alerts_firing{job="lbt-sensor", instance="s1", alert="LbtSourceExited", severity="critical"}'
        values: 1x100
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="LbtAlertUndelivered"}', value: 1 }

  - name: what the sensor turns away
    interval: 15s
    input_series:
      - series: 'up{job="lbt-sensor", instance="s1"}'
        values: 1x100
      - series: 'lbt_sensor_notifications_dropped_total{job="lbt-sensor", instance="s1"}'
        values: 0x60 3x40
      - series: 'lbt_sensor_config_last_reload_successful{job="lbt-sensor", instance="s1"}'
        values: 1x8 0x90
      - series: 'lbt_alerts_omitted{job="lbt-sensor", instance="s1"}'
        values: 0x8 7x90
      - series: 'lbt_sensor_series_omitted{job="lbt-sensor", instance="s1"}'
        values: 0x8 39x90
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 2m
        exp_samples: []
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="LbtNotificationsDropped"}', value: 1 }
          - { labels: '{alertname="LbtReloadFailed"}', value: 1 }
          - { labels: '{alertname="LbtAlertsOmitted"}', value: 1 }
          - { labels: '{alertname="LbtSeriesOmitted"}', value: 1 }

  - name: a loss counts once, whichever sensors see it and whenever they are scraped
    interval: 15s
    input_series:
      - series: 'lbt_sensor_build_info{job="lbt-sensor", instance="s1"}'
        values: 1x40
      - series: 'lbt_sensor_build_info{job="lbt-sensor", instance="s2", tap="b"}'
        values: 1x40
      - series: 'lbt_lost_total{job="lbt-sensor", instance="s1", source="a"}'
        values: _x8 62x30
      - series: 'lbt_lost_total{job="lbt-sensor", instance="s2", tap="b", source="a"}'
        values: _x7 20 62x30
      - series: 'lbt_lost_total{job="lbt-sensor", instance="s2", tap="b", source="b"}'
        values: _x8 5x30
      - series: 'lbt_unrecovered_total{job="lbt-sensor", instance="s1", source="a"}'
        values: _x8 7x30
      - series: 'lbt_unrecovered_total{job="lbt-sensor", instance="s2", tap="b", source="a"}'
        values: _x8 7x30
    promql_expr_test:
      - expr: 'sum(fleet_source_receiver:lbt_lost:increase1m)'
        eval_time: 2m15s
        exp_samples:
          - { labels: '{}', value: 67 }
      - expr: 'sum(fleet_source_receiver:lbt_unrecovered:increase1m)'
        eval_time: 2m15s
        exp_samples:
          - { labels: '{}', value: 7 }
      - expr: 'sum(max by (source) (sum_over_time(source_receiver:lbt_lost:delta[1h])))'
        eval_time: 9m
        exp_samples:
          - { labels: '{}', value: 67 }

  - name: a total leaves out old losses, and holds across failed scrapes and a restart
    interval: 15s
    input_series:
      - series: 'lbt_sensor_build_info{job="lbt-sensor", instance="s1"}'
        values: 1 1 1 1 stale _ _ 1x30
      - series: 'lbt_lost_total{job="lbt-sensor", instance="s1", source="a"}'
        values: 500 500 501 501 stale _ _ 511 511 100x28
    promql_expr_test:
      - expr: 'sum(sum_over_time(source_receiver:lbt_lost:delta[1h]))'
        eval_time: 9m
        exp_samples:
          - { labels: '{}', value: 111 }
