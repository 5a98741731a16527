# ClickHouse with the proxy in front of it. From this folder:
#
#   CLICKHOUSE_PASSWORD=... ADMIN_PASSWORD=... docker compose up --build
#
# Clients log in as `app` on 127.0.0.1:9001 (native) or :8124 (HTTP). The status
# page is at http://127.0.0.1:9364/, for the user `admin`.
name: chproxy-dedup

services:
  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_USER: app
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?choose a password for the ClickHouse user app}
    volumes:
      - clickhouse:/var/lib/clickhouse
    ulimits:
      nofile: 262144
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8123/ping"]
      interval: 2s
      retries: 30

  proxy:
    build: ../..
    depends_on:
      clickhouse: {condition: service_healthy}
    environment:
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?choose a password for the status page}
    ports:
      - 127.0.0.1:9001:9001
      - 127.0.0.1:8124:8124
      - 127.0.0.1:9364:9364
    volumes:
      # The folder, since a mounted file does not follow an editor that replaces it.
      - ./config:/etc/chproxy-dedup:ro
    read_only: true
    cap_drop: [ALL]
    # Longer than limits.drain_timeout.
    stop_grace_period: 35s
    restart: unless-stopped

volumes:
  clickhouse:
