// Package manual_test runs the commands that the README, the docs, the help and the examples show.
//
// Each page has a reader with an empty home folder, who types its commands in order, on a network that has no way out.
// Every command must succeed, unless notRun lists it. A page that needs more than Kubernetes gets it in scripts.
package manual_test

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the readers mostly wait; the command line still wins
	os.Exit(m.Run())
}

// notRun is all that is shown and not run here. Each pattern is matched against "PAGE: COMMAND".
var notRun = map[string]string{
	`: (make (test|faults|fuzz|bench|soak|simulate)|go test)\b`: "they run the tests themselves",
	`^docs/clouds\.md: ALOFT_TEST_LIVE=`:                        "it needs an account with a cloud, and costs money",
	`: aloft check --launch `:                                   "it needs a cloud; the tests of AWS and RunPod run it",
	`^docs/deploying\.md: docker build `:                        "`make test-install` builds the image",
	`^docs/install\.md: |: make install`:                        "`make test-install` runs them",
	`^docs/python\.md: pip install`:                             "`make test-python` builds and installs the wheel",
	`: aloft local (up|down)`:                                   "kind's image is in a registry; test/kind plays Docker for them",
	`^examples/ddp/`:                                            "it needs an image with PyTorch; test/jobs runs it where there is one",

	`^(README|lab/README|docs/performance)\.md: (eval "|(kube|slurm)lab down)`: "they make and remove the lab that the tests stand on",
}

// commandsByScript has the commands to run, by the name of their script, and how many each entry of notRun took away.
func commandsByScript(t *testing.T) (toRun map[string][]command, excused map[string]int) {
	toRun, excused = map[string][]command{}, map[string]int{}
	for _, p := range readPages(t) {
	commands:
		for _, c := range p.commands() {
			for pattern := range notRun {
				if regexp.MustCompile(pattern).MatchString(p.name + ": " + c.text) {
					excused[pattern]++
					continue commands
				}
			}
			name := p.name
			if name == reference && strings.HasPrefix(c.text, "aloft api ") {
				name = referenceOfAPI
			}
			toRun[name] = append(toRun[name], c)
		}
	}
	return toRun, excused
}

func TestNoExcuseOrScriptIsStale(t *testing.T) {
	toRun, excused := commandsByScript(t)
	for pattern, reason := range notRun {
		t.Logf("%d are not run, as %s", excused[pattern], reason)
		if excused[pattern] == 0 {
			t.Errorf("no command matches %s", pattern)
		}
	}
	t.Logf("%d are run", len(slices.Concat(slices.Collect(maps.Values(toRun))...)))
	for name, s := range scripts {
		if len(toRun[name]) == 0 {
			t.Errorf("%s has a script and no commands", name)
		}
		for _, part := range slices.Concat(slices.Collect(maps.Keys(s.steps)), slices.Collect(maps.Keys(s.standIns))) {
			if !slices.ContainsFunc(toRun[name], func(c command) bool { return strings.Contains(c.text, part) }) {
				t.Errorf("no command of %s has %q", name, part)
			}
		}
	}
}

func TestEveryCommandRuns(t *testing.T) {
	t.Parallel()
	toRun, _ := commandsByScript(t)
	emulator := startMoto(t)
	for name, commands := range toRun {
		t.Run(strings.ReplaceAll(name, "/", "_"), func(t *testing.T) {
			t.Parallel()
			s := scripts[name]
			r := newReader(t, s.place, emulator)
			for file, text := range s.files {
				r.Write(file, text)
			}
			if s.setUp != nil {
				s.setUp(r)
			}
			for _, c := range commands {
				r.follow(c, s)
			}
		})
	}
}
