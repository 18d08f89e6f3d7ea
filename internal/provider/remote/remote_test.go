package remote_test

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// homeWith returns a folder that holds the programs which every machine has, and some more.
func homeWith(t *testing.T, more ...string) string {
	home := t.TempDir()
	for _, name := range append([]string{"cat", "chmod", "mkdir", "mv", "rm", "uname"}, more...) {
		path, err := exec.LookPath(name)
		if err == nil {
			err = os.Symlink(path, filepath.Join(home, name))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return home
}

// shellWithoutGzip passes the binary, which follows two lines, through a fault.
func shellWithoutGzip(t *testing.T, fault func([]byte) []byte) remote.Shell {
	home := homeWith(t)
	return func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
		cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + home, "HOME=" + home}, stdout, stderr
		input, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			defer input.Close()
			sent := bufio.NewReader(stdin)
			for range 2 {
				line, _ := sent.ReadBytes('\n')
				_, _ = input.Write(line)
			}
			binary, _ := io.ReadAll(sent)
			_, _ = input.Write(fault(binary))
		}()
		return cmd.Run()
	}
}

func TestADamagedUploadIsNotInstalled(t *testing.T) {
	testenv.Need(t, runtime.GOOS == "linux", "only Linux runs the agent that is uploaded")
	agents := testenv.NewUser(t).ProviderEnv(&config.Config{}).Agents
	dir := t.TempDir()
	call := func(fault func([]byte) []byte) error {
		setup := "dir=" + shellquote.Word(dir) + "; set -- " + string(wire.VacateHost) + " ."
		machine := remote.Machine{Shell: shellWithoutGzip(t, fault), Setup: setup}
		_, err := remote.Call[wire.None, wire.HostReply[wire.None]](t.Context(), remote.NewInstaller(agents), machine, wire.None{})
		return err
	}
	for name, fault := range map[string]func([]byte) []byte{
		"nothing arrives":       func([]byte) []byte { return nil },
		"half arrives":          func(b []byte) []byte { return b[:len(b)/2] },
		"the last byte is lost": func(b []byte) []byte { return b[:len(b)-1] },
		"the last byte changes": func(b []byte) []byte { return append(b[:len(b)-1], ^b[len(b)-1]) },
	} {
		if err := call(fault); err == nil || !strings.Contains(err.Error(), "did not arrive whole") {
			t.Errorf("when %s, the upload gave %v", name, err)
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("when %s, it left %v", name, left)
		}
	}
	if err := call(func(b []byte) []byte { return b }); err != nil {
		t.Errorf("the next upload gave %v", err)
	}
}
