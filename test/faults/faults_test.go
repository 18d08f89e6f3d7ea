// Package faults_test breaks what aloft stands on: its processes, its disks and its state file.
// `make faults` runs it beside the faults that other packages test.
package faults_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const secret = "hunter2-must-not-be-seen"

// victim passes a secret with each launch. In the end it must be in no output or
// file, and no process or node may be left.
type victim struct {
	*testenv.User
	t *testing.T
}

func newVictim(t *testing.T) victim {
	t.Parallel()
	v := victim{testenv.NewUser(t), t}
	v.Vars["KEY"] = secret
	return v
}

func launch(cluster string, more ...string) []string {
	return append([]string{"launch", "-y", "--infra", "local", "--secret", "KEY", "-c", cluster}, more...)
}

func (v victim) run(args ...string) testenv.Result {
	v.t.Helper()
	result := v.Run(args...)
	if output := result.Output(); strings.Contains(output, secret) || strings.Contains(output, "goroutine ") {
		v.t.Errorf("aloft %q printed a secret or a stack:\n%s", args, output)
	}
	return result
}

// expect runs a command that must end with a code, and say each of some texts.
func (v victim) expect(args []string, code int, texts ...string) string {
	v.t.Helper()
	result := v.run(args...)
	for _, text := range append(texts, "") {
		if result.Code != code || !strings.Contains(result.Output(), text) {
			v.t.Fatalf("aloft %q: want code %d and %q, got %d:\n%s", args, code, text, result.Code, result.Output())
		}
	}
	return result.Stdout
}

func (v victim) state(names ...string) string {
	return filepath.Join(append([]string{v.Vars.StateDir()}, names...)...)
}

// finish removes the clusters on record, which must be all that there are.
func (v victim) finish() {
	v.t.Helper()
	// A node has a job's secrets until the job ends, and a launch that was taken over may just have submitted one.
	testenv.Eventually(v.t, time.Minute, func() error {
		if paths := v.FilesHolding(secret); len(paths) > 0 {
			return fmt.Errorf("%v hold the secret", paths)
		}
		return nil
	})
	v.expect([]string{"down", "--all", "--yes"}, 0)
	testenv.Eventually(v.t, time.Minute, func() error {
		nodes, _ := filepath.Glob(v.state("local", "*", "head"))
		if left := slices.Concat(nodes, testenv.Processes(v.state("local"))); len(left) > 0 {
			return fmt.Errorf("left: %v", left)
		}
		return nil
	})
}

func TestFiftyCommandsAtOnceOnANewStateFolder(t *testing.T) {
	v := newVictim(t)
	var commands sync.WaitGroup
	for i := range 50 {
		args := [][]string{
			launch("shared", "-d", "true"), {"status", "--refresh"}, launch(fmt.Sprint("own", i), "true"), {"cost-report"}, {"volumes", "ls"},
		}[i%5]
		commands.Go(func() {
			if result := v.run(args...); result.Code != 0 {
				t.Errorf("aloft %q: %s", args, result.Output())
			}
		})
	}
	commands.Wait()
	v.expect([]string{"exec", "shared", "true"}, 0)
	if jobs := v.expect([]string{"queue", "shared"}, 0); strings.Count(jobs, "SUCCEEDED") != 11 {
		t.Errorf("want 11 jobs:\n%s", jobs)
	}
	if status := v.expect([]string{"status"}, 0); strings.Count(status, " UP ") != 11 {
		t.Errorf("want 11 clusters:\n%s", status)
	}
	v.finish()
}
