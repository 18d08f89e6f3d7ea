package faults_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// smallDisk mounts a disk of its own on a folder, and returns functions that fill it and free it.
func (v victim) smallDisk(dir string) (fill, free func()) {
	testenv.Need(v.t, os.Getuid() == 0, "run as root, to mount a disk")
	mount := v.Program("mount", "-t", "tmpfs", "-o", "size=128m,mode=0700", "small", dir)
	if err := errors.Join(os.MkdirAll(dir, 0o700), mount.Run()); err != nil {
		v.t.Fatal(err)
	}
	v.t.Cleanup(func() {
		v.Run("down", "--all", "--yes")
		_ = exec.Command("umount", "--lazy", dir).Run() //nolint:noctx // the test's context has ended
	})
	ballast := filepath.Join(dir, "ballast")
	fill = func() {
		if err := os.WriteFile(ballast, make([]byte, 129<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			v.t.Fatalf("filling the disk: %v", err)
		}
	}
	return fill, func() { _ = os.Remove(ballast) }
}

// expectFullDisk runs a command that must fail, and say why.
func (v victim) expectFullDisk(args ...string) {
	v.t.Helper()
	result := v.run(args...)
	if text := strings.ToLower(result.Output()); result.Code == 0 ||
		!strings.Contains(text, "no space left") && !strings.Contains(text, "disk is full") {
		v.t.Errorf("aloft %q on a full disk: %+v", args, result)
	}
}

func TestFullDiskOnTheClient(t *testing.T) {
	v := newVictim(t)
	fill, free := v.smallDisk(v.state())
	v.smallDisk(v.state("local"))
	v.expect(launch("before", "true"), 0)
	fill()
	v.expectFullDisk(launch("during", "true")...)
	if nodes, _ := filepath.Glob(v.state("local", "during*")); len(nodes) > 0 {
		t.Errorf("%v was made with no record", nodes)
	}
	free()
	v.expect([]string{"exec", "before", "echo still here"}, 0, "still here")
	v.finish()
}

func TestFullDiskOnANode(t *testing.T) {
	v := newVictim(t)
	fill, free := v.smallDisk(v.state("local"))
	v.expect(launch("before", "echo kept"), 0)
	fill()
	v.expectFullDisk("exec", "before", "--secret", "KEY", "true")
	v.expectFullDisk(launch("during", "true")...)
	v.expect([]string{"logs", "before", "1"}, 0, "kept")
	free()
	v.expect([]string{"exec", "before", "echo recovered"}, 0, "recovered")
	v.finish()
}

func TestDamagedState(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"header":    func(b []byte) []byte { return append([]byte("this is no database"), b[19:]...) },
		"truncated": func(b []byte) []byte { return b[:len(b)/2] },
		"pages":     func(b []byte) []byte { return append(b[:4096:4096], bytes.Repeat([]byte{0xff}, len(b)-4096)...) },
	} {
		t.Run(name, func(t *testing.T) {
			v := newVictim(t)
			v.expect(launch("dev", "echo kept"), 0)
			whole, err := os.ReadFile(v.state("state.db"))
			if err != nil {
				t.Fatal(err)
			}
			v.Write(v.state("state.db"), string(damage(whole)))
			v.expect([]string{"status"}, 1, "state.db", "status --discover")
			v.expect(launch("other", "true"), 1, "status --discover")

			if err := os.Rename(v.state("state.db"), v.state("damaged.db")); err != nil {
				t.Fatal(err)
			}
			v.expect([]string{"status", "--discover"}, 0, "dev")
			v.expect([]string{"logs", "dev"}, 0, "kept")
			v.finish()
		})
	}
}
