package data_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestVolumeIsCopiedWithNoClusterAndNothingIsLeft(t *testing.T) {
	u, cluster := onKubernetes(t)
	t.Cleanup(func() { u.Must("api", "stop") })
	u.Must("volumes", "apply", "-y", "-n", "work", "--type", "k8s-pvc", "--size", "1Gi")
	pods := func() string { return cluster.Kubectl("get", "pods", "-o", "name") }
	awaitPods := func(want bool) {
		testenv.Eventually(t, time.Minute, func() error {
			if found := pods(); strings.Contains(found, "cp-work") != want {
				return fmt.Errorf("the pods are %q", found)
			}
			return nil
		})
	}
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(u.Dir, name))
		return string(text)
	}

	u.Write("data/a.csv", "rows")
	u.Write("data/deep/b.csv", "more")
	u.Write("data/notes.txt", "no")
	u.has(u.fails("volumes", "cp", "data", "typo:"), `there is no volume "typo"`)
	u.Must("volumes", "cp", "data", "work:")
	u.has(pods()+u.fails("volumes", "cp", "work:data/**/*.csv", "work:../etc/passwd", "back"), `\A[^/]*Copying`, "nothing at ../etc/passwd")
	u.has(read("back/a.csv")+read("back/deep/b.csv")+read("back/notes.txt"), `\Arowsmore\z`)

	start := func() *exec.Cmd {
		cmd := u.Command("volumes", "cp", "work:data", "again")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		awaitPods(true)
		return cmd
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		cmd := start()
		_ = cmd.Process.Signal(signal) // it may just have finished
		_ = cmd.Wait()
		awaitPods(false)
	}

	// The next command cleans up after a server that is killed too.
	cmd := start()
	var server struct{ PID int }
	notice, _ := os.ReadFile(filepath.Join(u.Vars.StateDir(), "server", "private.json"))
	if err := json.Unmarshal(notice, &server); err != nil || syscall.Kill(server.PID, syscall.SIGKILL) != nil {
		t.Fatalf("killing the server in %s: %v", notice, err)
	}
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	testenv.Eventually(t, time.Minute, func() error {
		if listed := u.Must("volumes", "ls"); strings.Contains(listed, "IN_USE") {
			return fmt.Errorf("the volumes are %s", listed)
		}
		return nil
	})

	u.has(u.Must(u.launch("own", "{volumes: {/v: work}, run: cat /v/data/a.csv; echo fresh >/v/c}")...), "rows")
	u.has(u.Must("volumes", "cp", "work:c", ".")+read("c"), "goes through own", "fresh")
	u.Must("down", "-y", "own")
	u.Must("volumes", "delete", "-y", "work")
	if left := cluster.Leftovers(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
