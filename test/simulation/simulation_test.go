//go:build bench

// Package simulation_test runs the crash simulations at length, with a runtime in which a seed replays exactly.
// That takes a build of its own, down to the standard library, so CI runs them as plain tests of their packages.
package simulation_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/testenv"
)

var (
	schedules = flag.Int("schedules", 10000, "how many schedules to run, of all kinds together")
	firstSeed = flag.Int("seed", 1, "the seed of each kind's first schedule")
	only      = flag.String("only", "", "the one simulation to run, by the name of its test")
	trace     = flag.Bool("show", false, "print what happens in each schedule")
)

// kind is a simulation, with its share of a million schedules.
type kind struct {
	pkg, test string
	share     int
}

var kinds = []kind{
	{"serve", "TestServiceSimulation", 500},
	{"serve", "TestPoolSimulation", 500},
	{"cluster", "TestClusterSimulation", 4000},
	{"jobs", "TestSimulationOnTheStore", 900},
	{"jobs", "TestHeldJobsSimulationOnTheStore", 100},
	{"jobs", "TestHeldJobsSimulation", 4000},
	{"jobs", "TestSimulation", 990000},
}

// build compiles a package's tests with the replayable runtime, and with any edits of the project's own files.
func build(t *testing.T, pkg string, edits ...edit) (binary string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	goroot, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	must(err)
	texts, dir, copies := overlay{}, t.TempDir(), map[string]string{}
	must(texts.apply(filepath.Join(strings.TrimSpace(string(goroot)), "src"), replayable...))
	must(texts.apply(testenv.Root(), edits...))
	for path, text := range texts {
		copies[path] = filepath.Join(dir, fmt.Sprint(len(copies), ".go"))
		must(os.WriteFile(copies[path], []byte(text), 0o600))
	}
	index, _ := json.Marshal(struct{ Replace map[string]string }{copies}) // strings always encode
	indexPath, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, pkg+".test")
	must(os.WriteFile(indexPath, index, 0o600))
	cmd := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", indexPath, "-o", binary, "./internal/"+pkg)
	cmd.Dir = testenv.Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, output)
	}
	return binary
}

// buildAll returns a binary for the package of each kind.
func buildAll(t *testing.T, kinds []kind) map[string]string {
	binaries := map[string]string{}
	for _, k := range kinds {
		if binaries[k.pkg] == "" {
			binaries[k.pkg] = build(t, k.pkg)
		}
	}
	return binaries
}

// run plays some schedules in a process of their own.
func (k kind) run(t *testing.T, binary string, seed, count int, flags ...string) (output string, cpu time.Duration, _ error) {
	cmd := exec.CommandContext(t.Context(), binary, append(flags, "-test.v", "-test.timeout=2h", "-test.run=^"+k.test+"$", "-exact",
		fmt.Sprint("-seed=", seed), fmt.Sprint("-schedules=", count))...)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GODEBUG=tracebacklabels=1,adaptivestackstart=0")
	text, err := cmd.CombinedOutput()
	if cmd.ProcessState != nil {
		cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	if err == nil && playedIn(string(text)) != count {
		err = fmt.Errorf("it did not run %d schedules", count)
	}
	return string(text), cpu, err
}

// playedIn reads from a process's output how many schedules it has run.
func playedIn(output string) (count int) {
	_, rest, _ := strings.Cut(output, " schedules:")
	_, _ = fmt.Sscan(strings.Replace(rest, "]", " ", 1), &count) // one that has crashed has run none to speak of
	return count
}

func TestSchedules(t *testing.T) {
	const million, batches = 1000000, 100
	chosen := kinds
	if *only != "" {
		chosen = []kind{kindOf(t, *only)}
		chosen[0].share = million
	}
	binaries := buildAll(t, chosen)
	const mostFailedBatches = 20
	var all time.Duration
	for _, k := range chosen {
		var cpu, played, failed atomic.Int64
		var processes errgroup.Group
		processes.SetLimit(runtime.NumCPU())
		count := (*schedules*k.share + million - 1) / million
		batch := max(count/batches, min(count/runtime.NumCPU(), 2000), 1) // starting a process costs a tenth of a second
		for done := 0; done < count && failed.Load() < mostFailedBatches; done += batch {
			processes.Go(func() error {
				output, used, err := k.run(t, binaries[k.pkg], *firstSeed+done, min(batch, count-done), fmt.Sprint("-show=", *trace))
				cpu.Add(int64(used))
				soFar := played.Add(int64(playedIn(output)))
				if count >= batches*batch {
					t.Logf("%s: %d of %d", k.test, soFar, count)
				}
				if err != nil {
					failed.Add(1)
					t.Errorf("%v\n%s\nTo replay a seed: make simulate SIMULATE='-only %s -schedules 1 -show -seed SEED'", err, output, k.test)
				} else if *trace {
					t.Log(output)
				}
				return nil
			})
		}
		_ = processes.Wait() // each has reported its own failure
		all += time.Duration(cpu.Load())
		t.Logf("%s: %d schedules, %.1f ms of CPU each", k.test, played.Load(), float64(cpu.Load())/1e6/float64(played.Load()))
	}
	t.Logf("in all: %s of CPU", all.Round(time.Second))
}

func kindOf(t *testing.T, test string) kind {
	at := slices.IndexFunc(kinds, func(k kind) bool { return k.test == test })
	if at < 0 {
		t.Fatalf("there is no simulation %s; there are %v", test, kinds)
	}
	return kinds[at]
}

// Each seed must give the same trace in three processes, in which it comes after different numbers of other schedules.
func TestASeedReplays(t *testing.T) {
	binaries := buildAll(t, kinds)
	for _, k := range kinds {
		count := min(max(6, k.share/200), 300)
		hashes := func(skipped int) []string {
			output, _, err := k.run(t, binaries[k.pkg], *firstSeed+skipped, count-skipped, "-hashes")
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			return regexp.MustCompile(`(?m)^hash .*`).FindAllString(output, -1)
		}
		want, distinct := hashes(0), map[string]bool{}
		for _, line := range want {
			distinct[strings.Fields(line)[2]] = true
		}
		if len(distinct) != count {
			t.Fatalf("%s: %d seeds gave %d traces", k.test, count, len(distinct))
		}
		for _, skipped := range []int{0, count / 2} {
			for i, got := range hashes(skipped) {
				if got != want[skipped+i] {
					t.Errorf("%s: %q, and before it was %q", k.test, got, want[skipped+i])
				}
			}
		}
		t.Logf("%s: %d seeds", k.test, count)
	}
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	const most = 500
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			k := kindOf(t, f.test)
			output, _, _ := k.run(t, build(t, k.pkg, f.edit), 1, most) // the output says how it has failed
			breach := regexp.MustCompile(`seed \d+: .*` + regexp.QuoteMeta(f.isSeenAs) + `.*`).FindString(output)
			if breach == "" {
				t.Fatalf("no schedule reported %q:\n%s", f.isSeenAs, output)
			}
			t.Logf("%.200s", breach)
		})
	}
}
