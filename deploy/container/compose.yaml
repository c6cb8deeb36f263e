# The sensor with Prometheus, Alertmanager and Grafana, on one host:
#     INTERFACE=eth1 GRAFANA_PASSWORD=... docker compose -f deploy/container/compose.yaml up -d
# The sensor needs the host's network to reach the network card. The other containers use that
# network too, and all listen on loopback. So the configs in deploy/ work here without changes.
name: lbt-sensor

x-common: &common
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sensor:
    <<: *common
    build:
      context: ../..
      dockerfile: deploy/container/Dockerfile
    command:
      - run
      - --interface=${INTERFACE:?name the interface on the mirror port}
      - --config=/etc/lbt-sensor/lbt-sensor.toml
      - --state-dir=/var/lib/lbt-sensor
      - --alertmanager=http://127.0.0.1:9093
    cap_add: [BPF, PERFMON, NET_ADMIN, NET_RAW]
    read_only: true
    tmpfs: [/tmp]
    ulimits:
      memlock: 4294967296
    volumes:
      - ../lbt-sensor.toml:/etc/lbt-sensor/lbt-sensor.toml:ro
      - sensor:/var/lib/lbt-sensor

  prometheus:
    <<: *common
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *common
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ../alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *common
    image: grafana/grafana:12.0.2
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/usr/share/lbt-sensor/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  sensor:
  prometheus:
  alertmanager:
  grafana:
