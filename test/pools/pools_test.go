// Package pools_test uses SSH node pools as a user does: the real binary, against real sshd, cron and dockerd.
package pools_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

const (
	h100     = "NVIDIA H100 80GB HBM3"
	patience = time.Minute
)

// lab makes hosts, and a user who has them in the pool lab. Nothing may be left on them after the test.
func lab(t *testing.T, hosts ...sshhost.Options) (*sshhost.Network, *testenv.User) {
	t.Helper()
	t.Parallel()
	network := sshhost.NewNetwork(t)
	for _, options := range hosts {
		network.AddHost(options)
	}
	t.Cleanup(func() { wantNothingOf(t, network, "") })
	return network, network.NewUser(t)
}

func wantNothingOf(t *testing.T, network *sshhost.Network, cluster string) {
	t.Helper()
	if left := network.Leftovers(cluster); len(left) > 0 {
		t.Errorf("the hosts still have %q", left)
	}
}

func launch(cluster string, args ...string) []string {
	return append([]string{"launch", "-y", "--infra", "ssh/lab", "-c", cluster}, args...)
}

// want checks that the output matches every pattern, and returns the last group that the last one caught.
func want(t *testing.T, output string, patterns ...string) (caught string) {
	t.Helper()
	for _, pattern := range patterns {
		match := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(output)
		if match == nil {
			t.Fatalf("nothing matches %s in:\n%s", pattern, output)
		}
		caught = match[len(match)-1]
	}
	return caught
}

func fails(t *testing.T, user *testenv.User, args []string, patterns ...string) string {
	t.Helper()
	result := user.Run(args...)
	if result.Code == 0 {
		t.Fatalf("aloft %q succeeded:\n%s", args, result.Output())
	}
	want(t, result.Output(), patterns...)
	return result.Output()
}

// awaitProcess waits for a process on the host, without touching aloft.
func awaitProcess(t *testing.T, host *sshhost.Host, pattern string) {
	t.Helper()
	testenv.Eventually(t, patience, func() error {
		if all := host.Must("ps -e -ww -o args="); !regexp.MustCompile("(?m)" + pattern).MatchString(all) {
			return fmt.Errorf("no process matches %s in:\n%s", pattern, all)
		}
		return nil
	})
}
