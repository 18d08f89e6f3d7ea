AGENTS := internal/agentbin/embedded
SHA256 := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

# Only the race detector needs cgo. One setting for the rest lets them share compiled packages.
export CGO_ENABLED := 0

# It needs hatchling to build a wheel, ruff and mypy to lint, and pytest and PyYAML to test. If root runs the tests, any user must be able to run it.
PYTHON ?= python3

.PHONY: build install build-race agents completions release wheel clear-wheels docs lint lint-python clean
.PHONY: test test-whole-lab test-without-lab test-internal test-wheels test-python test-install faults fuzz vulncheck
.PHONY: bench bench-program bench-failover soak simulate simulate-checks

WITH_AGENTS := -buildvcs=auto -tags embedagents -ldflags='-s -w'

# bin/aloft, with the Linux agents inside.
build: agents
	go build $(WITH_AGENTS) -o bin/aloft ./cmd/aloft
	@test $$(wc -c <bin/aloft) -lt 75000000 || { echo "aloft has grown past 75 MB. Code that looks methods up by name, as text/template does, \
	makes the linker keep them all: look for ReflectMethod in what -ldflags=-dumpdep prints."; exit 1; }

# The same program, in ~/go/bin or GOBIN.
install: agents
	go install $(WITH_AGENTS) ./cmd/aloft

agents: agent-amd64 agent-arm64

# Go leaves an output that is up to date alone, but touches it, so compare before packing again.
agent-%:
	@mkdir -p $(AGENTS)
	GOOS=linux GOARCH=$* go build $(shell cat internal/agentbin/buildflags) -o $(AGENTS)/linux-$* ./cmd/aloft-agent
	@test $$(wc -c <$(AGENTS)/linux-$*) -lt 10000000 || { echo "The agent has grown past 10 MB, and every launch uploads it."; exit 1; }
	@gzip -dc $(AGENTS)/linux-$*.gz 2>/dev/null | cmp -s - $(AGENTS)/linux-$* || gzip -9 -n -k -f $(AGENTS)/linux-$*
	@$(SHA256) <$(AGENTS)/linux-$* >$(AGENTS)/linux-$*.sha256

completions:
	@mkdir -p bin/completions
	for shell in bash zsh fish; do go run ./cmd/aloft completion $$shell >bin/completions/aloft.$$shell || exit; done

# Archives for Linux and macOS, in dist. Without --snapshot, GoReleaser publishes the tag that is checked out.
release:
	goreleaser release --snapshot --clean

# A wheel for each of PLATFORMS, in dist, and an empty one that stands in for SkyPilot. PLATFORMS=host builds only this machine's.
# The version is that of the tag that is checked out, if there is one.
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
DIST ?= dist
HOST = $(shell go env GOHOSTOS)-$(shell go env GOHOSTARCH)
WHEEL_VERSION ?= $(shell git describe --tags --exact-match 2>/dev/null || git log -1 --format=0.0.0+g%h 2>/dev/null || echo 0.0.0)
wheel: $(addprefix wheel-,$(PLATFORMS))
	cd python/stand-in && ALOFT_WHEEL_VERSION=$(WHEEL_VERSION) $(PYTHON) -m hatchling build -t wheel -d $(abspath $(DIST))

# pip refuses a pattern that matches the wheels of two commits.
clear-wheels:
	rm -f $(DIST)/aloft-*.whl $(DIST)/skypilot-*.whl

wheel-host: build clear-wheels
	$(call pack,$(HOST),bin/aloft)

wheel-%: agents clear-wheels
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) go build $(WITH_AGENTS) -o bin/$*/aloft ./cmd/aloft
	$(call pack,$*,bin/$*/aloft)

pack = cd python && ALOFT_WHEEL_PLATFORM=$(1) ALOFT_WHEEL_PROGRAM=$(CURDIR)/$(2) ALOFT_WHEEL_VERSION=$(WHEEL_VERSION) \
	$(PYTHON) -m hatchling build -t wheel -d $(abspath $(DIST))

docs:
	ALOFT_TEST_UPDATE=1 go test -count 1 -run TestReferenceIsCurrent ./internal/cli ./test/config ./internal/server

# Most tests wait on other processes, so more run at once than there are cores.
# They run a binary that Go's test cache knows nothing of, so no result is reused. `make lint` has run vet.
TEST := go test -vet=off -count 1 -parallel 4 -timeout 30m
WHEELS := ALOFT_TEST_WHEELS=$(CURDIR)/bin/wheels ALOFT_TEST_PYTHON=$(PYTHON)
# The linker and the tests have memory to spare, and time is short. The programs that the tests start do not inherit this.
test: export GOGC := 300
# The suites drive the binary that users get. Those of the servers and controllers drive one that has the race detector.
BINARIES := ALOFT_TEST_BINARY=$(CURDIR)/bin/aloft ALOFT_TEST_RACE_BINARY=$(CURDIR)/bin/race/aloft $(WHEELS)
# EXHAUSTIVE=1 adds the tests that repeat others in a similar setting.
BINARIES += ALOFT_TEST_EXHAUSTIVE=$(EXHAUSTIVE)

# The race detector would make these libraries many times slower. SQLite is translated C with memory of its own, and the others only crunch bytes.
UNWATCHED := modernc.org/sqlite/lib modernc.org/libc/... modernc.org/memory github.com/restic/chunker github.com/klauspost/compress/...
RACE := -race -tags embedagents $(patsubst %,-gcflags=%=-race=false,$(UNWATCHED))

build-race: agents
	CGO_ENABLED=1 go build $(RACE) -buildvcs=false -o bin/race/aloft ./cmd/aloft

# The tests that disturb the lab's nodes mostly wait, and would hold up all its other users. So they run beside those that hardly need it.
WITHOUT_LAB := $(addprefix ./test/,pools faults sync formats config imports)
# test/tools must stay near the end: beside the scenarios, its installs are too slow for a command's time limit.
test: test-wheels build-race
	$(MAKE) -j2 test-whole-lab test-without-lab
	$(BINARIES) $(TEST) -p 3 -skip WholeLab ./test/scenarios $(addsuffix /...,$(filter-out $(WITHOUT_LAB),$(wildcard ./test/*)))

test-python: test-wheels
	$(BINARIES) $(TEST) -v ./test/python

test-wheels:
	$(MAKE) wheel PLATFORMS=host DIST=bin/wheels

# Each way of docs/install.md, on the last commit. INSTALL picks some, as in INSTALL=wheel.
test-install:
	CI=true ALOFT_TEST_PYTHON=$(PYTHON) go test -tags bench -vet=off -count 1 -timeout 1h -v -run '/($(INSTALL))' ./test/install

test-whole-lab:
	$(BINARIES) $(TEST) -run WholeLab ./test/kubernetes ./test/jobs ./test/serve

# The packages come last, as one of them waits until the lab is free.
test-without-lab:
	$(BINARIES) $(TEST) -p 3 $(WITHOUT_LAB)
	$(MAKE) test-internal

# The clouds run one suite on one shared core, which the race detector watches through the rest of them.
UNRACED := $(if $(EXHAUSTIVE),,$(addprefix provider/,aws azure cudo digitalocean fluidstack hyperbolic ibm nebius vast))
# The policy for deadlines is arithmetic on one goroutine.
UNRACED += deadline deadline/replay
test-internal: agents
	$(BINARIES) CGO_ENABLED=1 $(TEST) $(RACE) -p 3 $$(go list ./cmd/... ./internal/... | grep -v $(patsubst %,-e '/internal/%$$',$(UNRACED)))
	$(BINARIES) $(TEST) -tags embedagents -p 3 $(addprefix ./internal/,$(UNRACED))

# The part of `make test` that kills processes, fills disks, cuts networks and stalls APIs.
faults:
	go test -count 1 -parallel 4 -timeout 30m -run 'Killed|FullDisk|Damaged|AtOnce|LosingNodes|NodeCrashes|Trouble|Cut|MidLaunch|Outlives' ./test/...

FUZZTIME ?= 3m
fuzz:
	grep -r --include '*_test.go' -o '^func Fuzz[A-Za-z]*' internal | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s ./$${file%/*} || exit; done

# Most findings are in the standard library, so run it with the Go that will build a release.
VULNDB ?= https://vuln.go.dev
vulncheck:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 -db $(VULNDB) ./...

# BENCH picks benchmarks by name, as go test's -run does.
BENCH ?= .
bench:
	$(MAKE) --keep-going bench-program $(if $(filter .,$(BENCH)),bench-failover)

bench-program: test-wheels
	CI=true $(WHEELS) ALOFT_TEST_BINARY=$(CURDIR)/bin/aloft go test -tags bench -count 1 -timeout 2h -v -run '$(BENCH)' ./test/bench

bench-failover:
	CI=true go test -tags bench -count 1 -v -run BenchFailover $(addprefix ./internal/provider/,aws azure gcp)

# An hour of mixed work on the lab, with faults.
SOAK ?= 1h
soak: build
	CI=true ALOFT_TEST_BINARY=$(CURDIR)/bin/aloft go test -tags bench -count 1 -timeout 0 -v ./test/soak -length $(SOAK)

# The crash simulations, on every core. SIMULATE takes the flags of test/simulation, such as -schedules 1000000.
simulate:
	go test -tags bench -count 1 -timeout 0 -v -run TestSchedules ./test/simulation $(SIMULATE)

# That a seed replays exactly, and that faults which are planted in production code are caught.
simulate-checks:
	go test -tags bench -count 1 -timeout 30m -v -run 'Replays|Planted' ./test/simulation

lint: lint-python
	go vet ./...
	golangci-lint run ./...

lint-python:
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	cd python && $(PYTHON) -m mypy

clean:
	rm -rf bin dist $(AGENTS)
