AGENTS := internal/agentbin/embedded

# Only the race detector needs cgo. One setting for the rest lets them share compiled packages.
export CGO_ENABLED := 0

.PHONY: build agents test lint bench clean

# bin/aloft, with the Linux agents inside.
build: agents
	go build -buildvcs=auto -tags embedagents -ldflags='-s -w' -o bin/aloft ./cmd/aloft

agents: agent-amd64 agent-arm64

# Go leaves an output that is up to date alone, but touches it, so compare before packing again.
agent-%:
	@mkdir -p $(AGENTS)
	GOOS=linux GOARCH=$* go build -tags nethttpomithttp2 -trimpath -buildvcs=false -ldflags='-s -w' -o $(AGENTS)/linux-$* ./cmd/aloft-agent
	@test $$(wc -c <$(AGENTS)/linux-$*) -lt 10000000 || { echo "The agent has grown past 10 MB, and every launch uploads it."; exit 1; }
	@gzip -dc $(AGENTS)/linux-$*.gz 2>/dev/null | cmp -s - $(AGENTS)/linux-$* || gzip -9 -n -k -f $(AGENTS)/linux-$*

# Most tests wait on other processes, so more run at once than there are cores.
# They run a binary that Go's test cache knows nothing of, so no result is reused.
test:
	CGO_ENABLED=1 go test -race -count 1 -parallel 4 -timeout 30m ./...

# BENCH picks benchmarks by name, as go test's -run does.
BENCH ?= .
bench: build
	CI=true ALOFT_TEST_BINARY=$(CURDIR)/bin/aloft go test -tags bench -count 1 -timeout 2h -v -run '$(BENCH)' ./test/bench

lint:
	go vet ./...
	golangci-lint run ./...

clean:
	rm -rf bin $(AGENTS)
