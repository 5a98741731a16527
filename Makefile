# `make demo` and `make test` need only Go and npm.

# The race detector needs a C compiler. `make test RACE=` does without.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
GOTEST = go test -count=1 -timeout 12m $(RACE)
LINTER = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
TAGS = clients,public,superset,ops

.PHONY: build demo clickhouse test test-clients test-superset test-tools lint bench dist

build:
	CGO_ENABLED=0 go build -o bin/chproxy-dedup ./cmd/chproxy-dedup

demo: build
	CGO_ENABLED=0 go build -o bin/demo ./internal/demo
	@exec bin/demo

clickhouse:
	CGO_ENABLED=0 go run ./internal/chtest/fetch

test: clickhouse
	$(GOTEST) ./...

# Needs micromamba, and Debian's python3-clickhouse-driver.
test-clients: clickhouse
	$(GOTEST) -tags clients ./e2e/clients

# Needs micromamba. The first run installs Superset, which takes minutes.
test-superset: clickhouse
	go test -count=1 -timeout 30m -tags superset ./e2e/clients

# The status page, the alert rules and the release files. Needs chromium and promtool.
test-tools: clickhouse
	$(GOTEST) -tags ops -run '^TestTools' ./deploy ./e2e/ops

lint:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	CGO_ENABLED=0 go vet -tags $(TAGS) ./...
	CGO_ENABLED=0 go run $(LINTER) run ./...

# Needs Linux and haproxy. BENCH=PointRead runs one benchmark, and CHART=file.svg draws the ratios.
BENCH ?= .
bench: clickhouse
	PATH="$$PATH:/usr/sbin" go test ./bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 30m -chart '$(abspath $(CHART))'

dist:
	deploy/dist.sh
