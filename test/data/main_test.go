// Package data_test runs the real binary against real stores, and the lab's Kubernetes.
package data_test

import (
	"flag"
	"os"
	"regexp"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	os.Exit(m.Run())
}

type user struct {
	*testenv.User
	t *testing.T
}

// has checks text against patterns, in which . also matches a newline.
func (u user) has(text string, patterns ...string) {
	u.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?ms)" + pattern).MatchString(text) {
			u.t.Errorf("want %s in:\n%s", pattern, text)
		}
	}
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

// launch is the arguments that launch a task on a cluster.
func (u user) launch(cluster, task string, more ...string) []string {
	return append([]string{"launch", "-y", "-c", cluster, u.Write(cluster+".yaml", task)}, more...)
}
