// Package slurm_test runs aloft on the Slurm lab, as users who are not root.
package slurm_test

import (
	"errors"
	"flag"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	os.Exit(m.Run())
}

// newAccount fails the test if it leaves a job or an allocation's folder.
func newAccount(t *testing.T) *testenv.SlurmAccount {
	t.Parallel()
	account := testenv.Slurm(t)
	t.Cleanup(func() {
		if left := account.Leftovers(""); len(left) > 0 {
			t.Errorf("the test left %v", left)
		}
	})
	return account
}

// withController ends the user's managed jobs, pools and server with the test.
func withController(t *testing.T, user *testenv.User) *testenv.User {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(user.Run("jobs", "queue", "-v").Output(), user.Run("jobs", "logs", "--controller", "--no-follow").Output())
		}
		user.Run("jobs", "cancel", "--all", "--yes")
		user.Run("jobs", "pool", "down", "--all", "--yes")
		user.Run("api", "stop")
	})
	return user
}

// refused runs a command that must fail, and say something that matches a pattern.
func refused(t *testing.T, user *testenv.User, pattern string, args ...string) {
	t.Helper()
	if result := user.Run(args...); result.Code != 1 || !regexp.MustCompile(pattern).MatchString(result.Output()) {
		t.Errorf("aloft %q exited with %d, and should have said %s:\n%s", args, result.Code, pattern, result.Output())
	}
}

// await repeats a look until what it finds matches a pattern.
func await(t *testing.T, pattern string, look func() string) {
	t.Helper()
	testenv.Eventually(t, patience, func() error {
		if found := look(); !regexp.MustCompile(pattern).MatchString(found) {
			return errors.New("no match for " + pattern + " in:\n" + found)
		}
		return nil
	})
}

func awaitNoJobs(t *testing.T, account *testenv.SlurmAccount) {
	t.Helper()
	await(t, `^$`, func() string { return account.Admin("squeue -ha --user=" + account.Name) })
}
