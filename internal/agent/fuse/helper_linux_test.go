package fuse

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHelperKeepsToFusermountsRules(t *testing.T) {
	own, me := t.TempDir(), uint32(os.Getuid())
	file := filepath.Join(own, "file")
	if err := os.WriteFile(file, nil, 0o666); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		request
		path string
		uid  uint32
		want string
	}{
		{request{}, own, me, "<nil>"},
		{request{}, own, me + 1, "does not belong to user"},
		{request{}, file, me, "not an ordinary folder"},
		{request{}, "/proc/self", 0, "not an ordinary folder"},
		{request{Unmount: true}, "/", 0, "not a bucket of this user's"},
	} {
		folder, err := os.OpenFile(c.path, unix.O_PATH, 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(c.allow("self", c.uid, folder)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
		_ = folder.Close()
	}
}
