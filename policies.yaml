# The policy that `make demo` serves. docs/policy.md lists every key, and
# `chproxy-dedup init` writes a first policy for your own server.
version: 1

# true: decide, count and log, but send every statement unchanged.
dry_run: false

# Where clients connect. An address off loopback also needs allow_networks.
listen:
  native: 127.0.0.1:9001
  http: 127.0.0.1:8124
  admin: 127.0.0.1:9364 # /metrics, /healthz, /readyz, and the status page at /

# Interchangeable servers of one cluster.
upstreams:
  - native: 127.0.0.1:9000
    http: http://127.0.0.1:8123

limits:
  max_connections: 300 # the default needs a high `ulimit -n`

# The share of time in which the audit may run reads again. The default is 1%.
audit:
  budget: 5%

# Who is asking. `user` and `network` are facts. `client` and `tags` are the
# caller's own claims, which can only make a read stricter.
callers:
  checkout: {user: checkout}
  reports: {user: viewer}
  alerts: {tags: {grafana_rule: "*"}} # Grafana's alert rules, whatever their login

# Each key takes its value from the first matching rule that sets it.
tables:
  # A ReplacingMergeTree fed by change data capture. Dashboards read it as it is
  # and may count a customer twice. Only the named callers pay for FINAL.
  - match: shop.customers
    freshness: eventual
    callers:
      checkout: exact
      alerts: exact
      reports: 30s # an exact answer, computed at most 30 seconds ago

  # A version log: a plain MergeTree that keeps every version of a row.
  - match: shop.account_log
    freshness: exact
    key: [account_id]
    version: ver
    deleted: deleted
    strategy: argmax # the default, auto, takes the cheapest exact form

  # Equal inserts are taken for retries and stored once. For a table where
  # whole batches can recur on purpose, say `token: request`.
  - match: shop.payments
    token: content

  # shop.orders is a mirror, as PeerDB writes it. Its mark of a deleted row needs no rule.
  - match: "shop.*"
    freshness: exact
