# Every key of format version 1. Later releases must keep reading this file as it is.
version: 1
dry_run: true

listen:
  native: 0.0.0.0:9440
  http: "[::]:8443"
  admin: 127.0.0.1:9999
  allow_networks: [10.0.0.0/8, 192.168.1.7]
  trusted_proxies: 10.0.0.2
  proxy_protocol: true
  tls: {cert_file: tls/proxy.crt, key_file: /etc/tls/proxy.key, ca_file: clients.crt}

upstreams:
  - native: ch1:9440
    http: https://ch1:8443
    proxy_protocol: true
    tls: {ca_file: ca.crt, cert_file: c.crt, key_file: c.key, server_name: ch, insecure_skip_verify: true}
  - native: ch2:9440
    tls: true

catalog: {user: proxy, password_env: CATALOG_PASSWORD}
admin: {user: ops, password_env: ADMIN_PASSWORD}
limits: {max_query_bytes: 1MiB, max_nesting: 50, max_connections: 200, handshake_timeout: 2s, drain_timeout: 1m}
pool: {max_idle: 0, idle_timeout: 5s, max_age: 1h}
spool: {dir: spool, memory_bytes: 4096, max_insert_bytes: 64MB, max_total_bytes: 1.5GiB}
cache: {max_bytes: 64MiB, max_answer_bytes: 1kB}

callers:
  checkout: {user: [checkout, "billing_*"]}
  office: {network: 10.1.0.0/16}
  alerts: {tags: {grafana_rule: "*"}}
  metabase: {client: "metabase/*"}

tables:
  - match: shop.orders
    freshness: eventual
    callers: {checkout: exact, alerts: exact, office: 30s, metabase: 1m}
  - match: [shop.account_log, shop.заказы]
    freshness: exact
    key: [account_id]
    version: ver
    deleted: deleted
    strategy: argmax
    unsupported: pass
    trust_claims: true
  - match: shop.counters
    token: request
    token_salt: reload-2
    quorum: 2
    quorum_timeout: 10s
  - match: "shop.*"
    freshness: exact
