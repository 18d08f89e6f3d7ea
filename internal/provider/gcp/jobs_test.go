package gcp_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

// A spot machine is stopped both when it is preempted and when it releases itself, and only the first is a loss.
func TestAManagedJobOnSpotMachines(t *testing.T) {
	t.Parallel()
	w, api := subject().Setup(t)
	f, user := api.(*fake), w.User
	t.Cleanup(func() { user.Run("api", "stop") })
	eventually := func(what string, holds func() bool) {
		t.Helper()
		testenv.Eventually(t, 3*time.Minute, func() error {
			time.Sleep(time.Second)
			if !holds() {
				return errors.New("not yet: " + what + "\n" + user.Run("jobs", "logs", "--controller", "--no-follow").Output())
			}
			return nil
		})
	}
	says := func(text string) {
		t.Helper()
		eventually(text, func() bool { return strings.Contains(user.Run("jobs", "logs", "--no-follow").Stdout, text) })
	}
	onMachines := func(do func(*vmtest.VM)) {
		f.with(func() {
			for _, m := range f.machines {
				do(m.hosts[0])
			}
		})
	}
	user.Must("jobs", "launch", "-dy", user.Write("task.yaml", `
name: spot
resources: {infra: gcp, use_spot: true, autostop: 1}
run: echo attempt $ALOFT_JOB_ATTEMPT $SKYPILOT_CLUSTER_INFO; until [ -e /var/tmp/go ]; do sleep 0.5; done; echo over`))
	says("attempt 1")
	onMachines((*vmtest.VM).Off)
	says("attempt 2")
	onMachines(func(m *vmtest.VM) { m.ShortenIdleTimer(t) })
	vmtest.Want(t, user.Must("status", "-r", "-o", "json", "spot-1"), `"autostop": 0`) // the controller goes by the record

	var controller struct{ PID int }
	notice, _ := os.ReadFile(filepath.Join(user.Vars.StateDir(), "server", "private.json"))
	if err := json.Unmarshal(notice, &controller); err != nil {
		t.Fatal(err)
	}
	_ = syscall.Kill(controller.PID, syscall.SIGKILL)
	onMachines(func(m *vmtest.VM) { m.Must("touch /var/tmp/go") })
	testenv.Eventually(t, 3*time.Minute, func() error {
		if f.Running() > 0 {
			return errors.New("the machine has not stopped itself")
		}
		return nil
	})

	log := user.Must("jobs", "logs")
	vmtest.Want(t, log, "us-central1", "europe-west4", "it is stopped", ") over")
	if strings.Contains(log, "attempt 3") {
		t.Errorf("the finished job was run again:\n%s", log)
	}
	eventually("its machine is removed", func() bool { return len(f.Leftovers()) == 0 })
}
