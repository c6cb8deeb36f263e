# From the repository's root: docker build -f deploy/container/Dockerfile -t lbt-sensor .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package lbt-sensor

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/lbt-sensor /usr/bin/
COPY deploy/lbt-sensor.toml /etc/lbt-sensor/
# The sensor runs as root, because Docker gives added capabilities only to root.
# When you run the image, drop every capability that the sensor does not need.
VOLUME /var/lib/lbt-sensor
ENTRYPOINT ["lbt-sensor"]
CMD ["--help"]
