package hosting

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

func TestGrantOpensFoldersWithoutTakingThem(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("it needs root")
	}
	const user = 54321
	root := t.TempDir()
	for _, folder := range []string{filepath.Dir(root), root} {
		if err := os.Chmod(folder, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	canWrite := func(folder string, uid uint32) bool {
		cmd := exec.CommandContext(t.Context(), "mktemp", "-p", folder)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return cmd.Run() == nil
	}
	folders := []string{root, filepath.Join(root, "new", "deep")}
	if canWrite(root, user) {
		t.Fatal("the folder is open already")
	}
	if err := (Grant{UID: user, GID: user, Folders: folders}).Apply(); err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		if !canWrite(folder, user) || canWrite(folder, user+1) {
			t.Errorf("%s must be open to the user, and to no other", folder)
		}
	}
	if owner, _ := statOf(root); owner.Uid != 0 {
		t.Error("the folder that existed changed hands")
	}
}
