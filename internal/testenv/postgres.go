package testenv

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// Postgres starts a real PostgreSQL on loopback, and returns a function that makes an empty database there and returns its URL.
func Postgres(t testing.TB) (newDatabase func(testing.TB) string) {
	t.Helper()
	bin := filepath.Dir(Server(t, "pg", "postgres"))
	dir, err := os.MkdirTemp("", "aloft-test-pg") //nolint:usetesting // another user must be able to reach it
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	as := &syscall.SysProcAttr{}
	if os.Getuid() == 0 { // which it refuses to run as
		const nobody = 65534
		as.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		if err := os.Chown(dir, nobody, nobody); err != nil {
			t.Fatal(err)
		}
	}
	port := strconv.Itoa(freePort(t))
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.Background(), filepath.Join(bin, program), args...)
		cmd.Dir, cmd.SysProcAttr, cmd.Env = dir, as, []string{"PGDATA=" + dir, "PGHOST=127.0.0.1", "PGPORT=" + port, "PGUSER=test"}
		return cmd
	}
	initdb := command("initdb", "--auth=trust", "--username=test", "--no-sync", "--encoding=UTF8", "--no-locale")
	if result := Capture(t, initdb); result.Code != 0 {
		t.Fatal(result.Output())
	}
	server := command("postgres", "-h", "127.0.0.1", "-k", "", "-F", "-c", "shared_buffers=16MB")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGQUIT)
		_ = server.Wait()
	})
	Eventually(t, time.Minute, func() error { return command("pg_isready").Run() })
	return func(t testing.TB) string {
		name := fmt.Sprintf("test%d", time.Now().UnixNano())
		if result := Capture(t, command("createdb", name)); result.Code != 0 {
			t.Fatal(result.Output())
		}
		return "postgresql://test@127.0.0.1:" + port + "/" + name + "?sslmode=disable"
	}
}

func freePort(t testing.TB) int {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
