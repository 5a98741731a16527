# `make demo` and `make test` need only Go and npm.

# With the release build's flags, all targets share one set of compiled packages.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath
export CGO_ENABLED := 0

# `make test RACE=-race` turns the race detector on, which needs a C compiler.
RACE ?=
PACKAGES ?= ./...
# Tests often wait for a server, so more of them run at once than there are cores. `make lint` runs go vet.
# Rarer garbage collection and Linux's batch scheduling each save about a tenth of the CPU time.
BATCH := $(shell chrt -b 0 true 2>/dev/null && echo chrt -b 0)
GOTEST = $(if $(RACE),CGO_ENABLED=1) GOGC=400 $(BATCH) go test -count=1 -timeout 30m -vet=off -p 4 -parallel 4 $(RACE)
LINTER_VERSION = 2.12.2
LINTER ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINTER_VERSION)
CLUSTER_TEST = CLICKHOUSE_BINARY="$(abspath $(CLICKHOUSE_BINARY))" $(GOTEST) -tags cluster
CLUSTER_RUNS = cluster-replicas cluster-catalog cluster-queued cluster-unqueued
# The catalog tests that test-cluster runs, the insert tests with the queue on, and those with the queue off.
CATALOG ?= .
QUEUED ?= .
UNQUEUED ?= .

.PHONY: build demo clickhouse test test-e2e test-other test-cluster $(CLUSTER_RUNS) test-clients test-loaders test-superset test-tools test-versions lint bench dist

build:
	go build -o bin/chproxy-dedup ./cmd/chproxy-dedup

demo: build
	go build -o bin/demo ./internal/tools/demo
	@exec bin/demo

clickhouse:
	go run ./internal/testkit/chtest/fetch

test: clickhouse
	@$(MAKE) --no-print-directory -j2 -k test-e2e test-other

# Test programs that are kept, with -o and without symbols, are linked again only when their source changes.
# They are named after their folders, and e2e repeats some names, so there are two sets.
test-e2e: SELECT = grep
test-other: SELECT = grep -v
test-e2e test-other:
	@listed=$$(go list $(PACKAGES)) && test -n "$$listed" || exit 1; \
	selected=$$(echo "$$listed" | $(SELECT) '^chproxy-dedup/e2e/'); \
	test -z "$$selected" || $(GOTEST) -ldflags=-s -o bin/test/$@/ $$selected

# Replicas, queued inserts, roles and the query cache, on the `clickhouse` executable that CLICKHOUSE_BINARY names.
test-cluster:
	@test -x "$(CLICKHOUSE_BINARY)" || { echo "make test-cluster needs CLICKHOUSE_BINARY, the path of a clickhouse executable"; exit 1; }
	@$(MAKE) --no-print-directory -j4 $(CLUSTER_RUNS)

# These spend most of their time waiting for the server, so they run side by side.
cluster-replicas:
	$(CLUSTER_TEST) -p 1 ./internal/testkit/chtest ./e2e/cluster
cluster-catalog:
	$(CLUSTER_TEST) ./e2e/catalog -run '$(CATALOG)'
	$(CLUSTER_TEST) ./internal/tools/doctor -run OnReplicas
cluster-queued:
	$(CLUSTER_TEST) ./e2e/inserts -run '$(QUEUED)'
cluster-unqueued:
	$(CLUSTER_TEST) ./e2e/inserts -run '$(UNQUEUED)' -queue=false
	$(CLUSTER_TEST),ops ./e2e/ops ./e2e/generated -run 'ReplicaThatLags|OnTwoReplicas'

# Needs Python with venv, a JDK and Maven.
test-clients: clickhouse
	$(GOTEST) -tags clients ./e2e/clients

# SQLMesh, Ibis and dlt. Needs Python with venv.
test-loaders: clickhouse
	go test -count=1 -timeout 30m -tags loaders ./e2e/clients

# Needs micromamba. The first run installs Superset, which takes minutes.
test-superset: clickhouse
	go test -count=1 -timeout 30m -tags superset ./e2e/clients

# Other releases of ClickHouse. Needs Python with pip, and fetches four engines of about 150 MB each, once.
# The newest of them also gets the whole suite of `make test`.
test-versions: clickhouse
	go test -count=1 -timeout 30m -tags versions ./e2e/versions

# The status page, the alert rules, the chart and the release files. Needs chromium, promtool and helm.
test-tools: clickhouse
	$(GOTEST) -tags ops -run '^TestTools' ./deploy ./e2e/ops

# golangci-lint includes the checks of go vet, and .golangci.yml lists the build tags.
lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	$(LINTER) run ./...

# Needs Linux and haproxy. BENCH=PointRead runs one benchmark, and CHART=file.svg draws the ratios.
BENCH ?= .
bench: clickhouse
	PATH="$$PATH:/usr/sbin" go test ./bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 30m -chart '$(abspath $(CHART))'

dist:
	deploy/dist.sh
