// Package data_test runs the real binary against real stores, and the lab's Kubernetes.
package data_test

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// inLab is set once the tests run on the lab's network, which pods can reach and which has no way out.
const inLab = "ALOFT_TEST_IN_LAB"

func TestMain(m *testing.M) {
	if _, err := os.Stat("/run/netns/kubelab-control"); err == nil && os.Geteuid() == 0 && os.Getenv(inLab) == "" {
		kubelab := filepath.Join(testenv.Root(), "lab", "kubelab")
		log.Fatal(syscall.Exec(kubelab, append([]string{kubelab, "exec", "unshare", "--mount"}, os.Args...), append(os.Environ(), inLab+"=1")))
	}
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	os.Exit(m.Run())
}

// labHost is the address at which the test's servers are reached.
func labHost(t *testing.T) string {
	testenv.Need(t, os.Getenv(inLab) != "", `this test needs the lab: run eval "$(lab/kubelab up)" as root`)
	return "10.89.0.1"
}

type user struct {
	*testenv.User
	t *testing.T
}

func (u user) has(text string, patterns ...string) {
	u.t.Helper()
	testenv.Match(u.t, text, patterns...)
}

// fails runs a command that must fail, and returns all that it printed.
func (u user) fails(args ...string) string {
	u.t.Helper()
	result := u.Run(args...)
	if result.Code == 0 {
		u.t.Errorf("aloft %q succeeded:\n%s", args, result.Output())
	}
	return result.Output()
}

// until repeats a command until its output matches.
func (u user) until(pattern string, args ...string) {
	u.t.Helper()
	testenv.Eventually(u.t, 2*time.Minute, func() error {
		if output := u.Run(args...).Output(); !regexp.MustCompile(pattern).MatchString(output) {
			return fmt.Errorf("want %s in:\n%s", pattern, output)
		}
		return nil
	})
}

// launch is the arguments that launch a task on a cluster. A key for a store must not draw in its cloud.
func (u user) launch(cluster, task string, more ...string) []string {
	return append([]string{"launch", "-y", "-c", cluster, u.Write(cluster+".yaml", task), "--config",
		"allowed_clouds=[local, kubernetes, ssh]"}, more...)
}
