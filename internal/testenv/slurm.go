package testenv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// SlurmCluster is the name that ~/.slurm/config gives to the lab.
const SlurmCluster = "lab"

// slurmAccounts is how many accounts the lab has for tests.
const slurmAccounts = 32

// SlurmAccount is an account on the Slurm lab that one test has to itself. It is not root, and its home starts empty.
type SlurmAccount struct {
	// Name is the account's. Home is its folder /home/NAME, as this machine reaches it.
	Name, Home string

	lab string
	t   testing.TB
}

// Slurm gives the test an account on the lab that ALOFT_TEST_SLURM names.
// Call it, and Spare, before NewUser, so that clusters are removed before the account is emptied.
func Slurm(t testing.TB) *SlurmAccount {
	t.Helper()
	lab := os.Getenv("ALOFT_TEST_SLURM")
	Need(t, lab != "" && os.Getuid() == 0, `this test needs Slurm: run eval "$(lab/slurmlab up)" and the test as root (lab/README.md)`)
	name := "user" + strconv.Itoa(lockOneOf(t, filepath.Join(lab, "locks", "user"), slurmAccounts))
	a := &SlurmAccount{Name: name, Home: filepath.Join(lab, "home", name), lab: lab, t: t}
	// A test that was killed has left its jobs and files.
	reset := func() {
		a.Admin(fmt.Sprintf(`scancel --quiet --user=%s; pkill -KILL -U %[1]s
while [ -n "$(squeue -ha --user=%[1]s)" ]; do sleep 0.3; done
find /home/%[1]s -mindepth 1 -delete`, name))
	}
	if left, _ := os.ReadDir(a.Home); len(left) > 0 {
		reset()
	}
	t.Cleanup(reset)
	return a
}

// lockOneOf waits for one of the files PREFIX1 to PREFIXn, and holds it until the test ends.
func lockOneOf(t testing.TB, prefix string, n int) int {
	t.Helper()
	for i := rand.IntN(n); ; i++ { // go test's own timeout bounds this
		file, err := os.OpenFile(prefix+strconv.Itoa(i%n+1), os.O_RDONLY|os.O_CREATE, 0o644)
		if err != nil {
			t.Fatalf("the Slurm lab is not up: %v", err)
		}
		if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			t.Cleanup(func() { _ = file.Close() })
			return i%n + 1
		}
		_ = file.Close()
		time.Sleep(time.Second / time.Duration(4*n))
	}
}

// Slurmlab is the script that runs the lab.
func Slurmlab() string { return filepath.Join(Root(), "lab", "slurmlab") }

func (a *SlurmAccount) slurmlab(args ...string) string {
	a.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, Slurmlab(), args...)
	cmd.Env, cmd.Dir = []string{"PATH=/usr/bin:/bin", "SLURMLAB_DIR=" + a.lab}, "/"
	result := Capture(a.t, cmd)
	if result.Code != 0 {
		a.t.Fatalf("slurmlab %q: %s", args, result.Output())
	}
	return strings.TrimSpace(result.Stdout)
}

// Admin runs a script that must succeed as root on the login host, and returns its output.
func (a *SlurmAccount) Admin(script string) string {
	a.t.Helper()
	return a.slurmlab("on", "login", "sh", "-c", script)
}

// asUser returns the arguments of slurmlab that run a command on the login host, as one of its users.
func asUser(name string) []string {
	return strings.Fields(fmt.Sprintf("on login setpriv --reuid %s --regid %[1]s --clear-groups env -C /home/%[1]s HOME=/home/%[1]s", name))
}

// Run is Admin as the account.
func (a *SlurmAccount) Run(script string) string {
	a.t.Helper()
	return a.slurmlab(append(asUser(a.Name), "sh", "-c", script)...)
}

// Write writes a file that the account owns, relative to its home, and returns the path that it has on the lab.
func (a *SlurmAccount) Write(name, content string) string {
	a.t.Helper()
	path := filepath.Join(a.Home, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		a.t.Fatal(err)
	}
	a.Admin(fmt.Sprintf("chown -R %s: /home/%[1]s", a.Name))
	return filepath.Join("/home", a.Name, name)
}

// Calls counts the requests that Slurm's controller has had from the account since the lab started.
func (a *SlurmAccount) Calls() int {
	a.t.Helper()
	count, _ := strconv.Atoi(a.Admin(`sdiag | sed -n 's/^\s*` + a.Name + ` .*count:\([0-9]*\).*/\1/p'`)) // it is not listed before its first
	return count
}

// HostBlock is an entry of ssh's configuration that logs in to the lab as a user. It works from any network namespace.
func (a *SlurmAccount) HostBlock(host, user string) string {
	return fmt.Sprintf("Host %s\n  HostName login\n  User %s\n  ProxyCommand socat - UNIX-CONNECT:%s/ssh.sock\n", host, user, a.lab) +
		a.Keys()
}

// Keys is the lines of a Host block that have ssh use the lab's keys.
func (a *SlurmAccount) Keys() string {
	return fmt.Sprintf("  IdentityFile %s/key\n  IdentitiesOnly yes\n  UserKnownHostsFile %[1]s/known_hosts\n", a.lab)
}

// Admit gives a user the account, as the cluster SlurmCluster. The user may have Kubernetes too.
func (a *SlurmAccount) Admit(u *User) { u.Write("~/.slurm/config", a.HostBlock(SlurmCluster, a.Name)) }

// NewUser makes a user who has only the account.
func (a *SlurmAccount) NewUser() *User {
	a.t.Helper()
	u := NewUser(a.t)
	a.Admit(u)
	u.Write("~/.aloft/config.yaml", "tools: {supply: false}\n")
	return u
}

// Jobs has a line for each of the account's jobs that has not ended: its ID, state, partition and name.
func (a *SlurmAccount) Jobs() []string {
	a.t.Helper()
	return strings.FieldsFunc(a.Admin("squeue -ha -o '%i %T %P %j' --user="+a.Name), func(r rune) bool { return r == '\n' })
}

// Leftovers lists the jobs and the folders of the clusters whose names on Slurm end with a suffix. The users' outputs are not among them.
func (a *SlurmAccount) Leftovers(suffix string) (left []string) {
	a.t.Helper()
	for _, job := range a.Jobs() {
		if strings.HasSuffix(job, suffix) {
			left = append(left, "job "+job)
		}
	}
	folders, _ := filepath.Glob(filepath.Join(a.Home, ".aloft-slurm", "clusters", "*", "[^.]*"))
	for _, folder := range folders {
		if strings.HasSuffix(folder, suffix) {
			left = append(left, folder)
		}
	}
	return left
}

// SparePartition is a hidden partition of one node without GPUs, which one test has to itself. A task runs there only if it names it.
type SparePartition struct {
	// Name is the partition's. Infra is how a task names it.
	Name, Infra string

	node    string
	account *SlurmAccount
}

// Spare waits for one of the lab's two spare partitions. A test that calls it twice must be the only such test.
func (a *SlurmAccount) Spare() *SparePartition {
	a.t.Helper()
	n := lockOneOf(a.t, filepath.Join(a.lab, "locks", "spare"), 2)
	s := &SparePartition{Name: "spare" + strconv.Itoa(n), node: strconv.Itoa(3 + n), account: a}
	s.Infra = "slurm/" + SlurmCluster + "/" + s.Name
	reset := func() {
		a.Admin("scancel --quiet --partition=" + s.Name)
		s.Mend()
	}
	reset()
	a.t.Cleanup(reset)
	return s
}

// Fill has another user take the whole partition, and returns once that job runs.
func (s *SparePartition) Fill() {
	s.account.t.Helper()
	s.account.slurmlab(append(asUser("other"), "salloc", "--no-shell", "--exclusive", "--time=30", "--partition="+s.Name)...)
}

// Free undoes Fill.
func (s *SparePartition) Free() {
	s.account.t.Helper()
	s.account.Admin("scancel --user=other --partition=" + s.Name)
}

// Crash kills the partition's node and all that runs on it, and has Slurm find that out.
func (s *SparePartition) Crash() { s.account.slurmlab("crash", s.node) }

// Mend starts the node again.
func (s *SparePartition) Mend() { s.account.slurmlab("mend", s.node) }
