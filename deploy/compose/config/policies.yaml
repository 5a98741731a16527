version: 1

listen:
  # A container's loopback is its own. compose.yaml publishes these ports on the host's loopback only.
  native: 0.0.0.0:9001
  http: 0.0.0.0:8124
  admin: 0.0.0.0:9364
  # The ranges that Docker takes its networks from.
  allow_networks: [172.16.0.0/12, 192.168.0.0/16]

admin: {user: admin, password_env: ADMIN_PASSWORD}

upstreams:
  - native: clickhouse:9000
    http: http://clickhouse:8123

tables:
  - match: "*.*"
    freshness: exact
