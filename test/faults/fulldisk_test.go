package faults_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func (v victim) awaitNoNodes() {
	v.t.Helper()
	testenv.Eventually(v.t, time.Minute, func() error {
		if nodes, _ := filepath.Glob(v.state("local", "*", "head")); len(nodes) > 0 {
			return fmt.Errorf("left: %v", nodes)
		}
		return nil
	})
}

// killPrivateServer returns once the server has gone.
func (v victim) killPrivateServer() {
	var server testenv.APIServer
	text, err := os.ReadFile(v.state("server", "private.json"))
	if err := errors.Join(err, json.Unmarshal(text, &server)); err != nil {
		v.t.Fatal(err)
	}
	_ = syscall.Kill(server.PID, syscall.SIGKILL)
	testenv.Eventually(v.t, time.Minute, func() error {
		if syscall.Kill(server.PID, 0) == nil {
			return errors.New("the private server lives")
		}
		return nil
	})
}

func TestMachinesAreRemovedWithTheStateDiskFull(t *testing.T) {
	for _, through := range []string{"no server", "a server"} {
		for _, reserve := range []string{"whole", "used up"} {
			t.Run(through+", reserve "+reserve, func(t *testing.T) {
				v := newVictim(t)
				fill, free := v.smallDisk(v.state())
				v.smallDisk(v.state("local"))
				if through == "a server" {
					v.StartAPIServer("--single-user")
				}
				v.expect(launch("dev", "true"), 0)
				if reserve == "used up" {
					_ = os.Remove(v.state("reserve"))
				}
				fill()
				v.expect([]string{"autostop", "-y", "dev", "--down", "-i", "5"}, 0, "will be removed")
				fill()
				v.expect([]string{"down", "-y", "dev"}, 0)
				v.awaitNoNodes()
				free()
				v.expect([]string{"status", "--refresh"}, 0, "No existing clusters")
			})
		}
	}
}

func TestAJobIsCancelledWithTheStateDiskFull(t *testing.T) {
	for _, server := range []string{"running", "gone"} {
		t.Run("private server "+server, func(t *testing.T) {
			v := newVictim(t)
			fill, _ := v.smallDisk(v.state())
			v.smallDisk(v.state("local"))
			v.expect([]string{"jobs", "launch", "-y", "-d", "--infra", "local", "while echo tick; do sleep 0.05; done"}, 0)
			defer v.killPrivateServer()
			testenv.Eventually(t, time.Minute, func() error {
				if log := v.run("jobs", "logs", "1", "--no-follow").Stdout; !strings.Contains(log, "tick") {
					return fmt.Errorf("the job has not begun: %s", log)
				}
				return nil
			})
			if server == "gone" {
				v.killPrivateServer()
			}
			fill()
			v.expect([]string{"jobs", "cancel", "-y", "1"}, 0, "Cancelling")
			v.awaitNoNodes()
			v.expect([]string{"jobs", "logs", "1"}, 103)
		})
	}
}

func TestAnUploadThatDoesNotFitLeavesNothing(t *testing.T) {
	v := newVictim(t)
	v.smallDisk(v.state())
	workdir := t.TempDir()
	file, err := os.Create(filepath.Join(workdir, "large"))
	if err == nil {
		_, err = io.CopyN(file, rand.Reader, 130<<20)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	v.expectFullDisk("jobs", "launch", "-y", "--infra", "local", "--workdir", workdir, "true")
	defer v.killPrivateServer()
	if left, err := os.ReadDir(v.state("blobs")); len(left) > 0 || err != nil {
		t.Errorf("%d chunks are left (%v)", len(left), err)
	}
}

func TestAJobsLogLeavesRoomOnTheStateDisk(t *testing.T) {
	const flood = `for i in $(seq 150); do head -c 1000000 /dev/zero | tr '\0' x; echo; done; echo the last line`
	expectRoom := func(v victim) {
		if err := os.WriteFile(v.state("other"), make([]byte, 2<<20), 0o600); err != nil {
			v.t.Errorf("the log left no room: %v", err)
		}
	}
	t.Run("in the database", func(t *testing.T) {
		v := newVictim(t)
		v.smallDisk(v.state())
		if err := os.Symlink(t.TempDir(), v.state("local")); err != nil {
			t.Fatal(err)
		}
		v.expect([]string{"jobs", "launch", "-y", "-d", "--infra", "local", flood}, 0)
		defer v.killPrivateServer()
		testenv.Eventually(t, time.Minute, func() error {
			if queue := v.run("jobs", "queue").Output(); !strings.Contains(queue, "SUCCEEDED") {
				return errors.New(queue)
			}
			return nil
		})
		v.awaitNoNodes()
		expectRoom(v)
		v.expect([]string{"jobs", "logs", "1", "--tail", "2"}, 0, "the last line")
	})
	t.Run("on a local node", func(t *testing.T) {
		v := newVictim(t)
		v.smallDisk(v.state())
		v.expect(launch("dev", "-d", flood), 0)
		testenv.Eventually(t, time.Minute, func() error {
			if queue := v.run("queue", "dev").Output(); !strings.Contains(queue, "SUCCEEDED") {
				return errors.New(queue)
			}
			return nil
		})
		expectRoom(v)
		if log := v.run("logs", "dev", "--tail", "5").Stdout; !strings.Contains(log, "bytes of output are missing") {
			t.Errorf("the log does not say that it is cut short: %q", log[max(0, len(log)-300):])
		}
	})
}
