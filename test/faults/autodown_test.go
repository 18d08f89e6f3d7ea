package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestALaunchCutMidSyncStillEndsItsCluster(t *testing.T) {
	v := newVictim(t)
	if err := os.Truncate(v.Write("huge/data", ""), 64<<30); err != nil {
		t.Fatal(err)
	}
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "interrupted": syscall.SIGINT} {
		cmd := v.Command(launch(name, "--down", "--workdir", "huge", "true")...)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, time.Minute, func() error {
			if arriving, _ := filepath.Glob(v.state("local", name+"-*", "head", "home", "sky_workdir", ".aloft-sync-*")); len(arriving) == 0 {
				return fmt.Errorf("the sync to %s has not begun", name)
			}
			return nil
		})
		v.ShortenIdleMinute(name)
		_, _ = cmd.Process.Signal(signal), cmd.Wait()
	}
	// This one is killed as soon as its agent runs, which is before it can have been armed.
	early := v.Command(launch("early", "--down", "--workdir", "huge", "true")...)
	if err := early.Start(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if started, _ := filepath.Glob(v.state("local", "early-*", "head", "supervisor.json")); len(started) > 0 {
			break
		}
	}
	_, _ = early.Process.Kill(), early.Wait()
	v.ShortenIdleMinute("early")

	v.Write("file", "")
	task := v.Write("task.yaml", "file_mounts: {~/a: file, ~/a/b: file}\nrun: 'true'")
	v.expect(launch("failed", "--down", task), 1, "failed is still up, until it has been idle for 1 minute")
	v.ShortenIdleMinute("failed")

	testenv.Eventually(t, 3*time.Minute, func() error {
		if nodes, _ := filepath.Glob(v.state("local", "*", "head")); len(nodes) > 0 {
			return fmt.Errorf("still there: %v", nodes)
		}
		return nil
	})
	v.finish()
}
