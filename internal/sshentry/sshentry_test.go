package sshentry_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/sshentry"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestEntriesLeaveTheUsersOwnHostsAndLinksAlone(t *testing.T) {
	testenv.NeedPrograms(t, "ssh")
	home := t.TempDir()
	folder := sshentry.Folder{Home: home, StateDir: filepath.Join(home, "my state")}
	config, kept := filepath.Join(home, ".ssh", "config"), filepath.Join(home, "dotfiles")
	original := []byte("Port 2200\nhost=gpu\n User me")
	if err := errors.Join(os.Mkdir(filepath.Dir(config), 0o700), os.WriteFile(kept, original, 0o640), os.Symlink(kept, config)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]error{"dev": nil, "other": nil, "gpu": sshentry.ErrNameInUse} {
		entry := sshentry.Entry{Cluster: name, ID: "1", NumNodes: 2, Key: wire.NewKey(), HostKey: wire.NewKey().Public()}
		if err := folder.Write(entry); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	if missing := folder.Sync(map[string]string{"dev": "1", "gpu": "1", "other": "2"}); len(missing) != 1 || missing[0] != "other" {
		t.Errorf("missing: %v, want the cluster that has been made anew", missing)
	}

	for host, want := range map[string]string{"dev-worker1": "user aloft\n", "gpu": "user me\n", "other": "port 2200\n"} {
		out, err := exec.CommandContext(t.Context(), "ssh", "-G", "-F", config, host).Output()
		if !strings.Contains(string(out), want) || strings.Contains(string(out), "proxycommand") != (host == "dev-worker1") {
			t.Errorf("%s resolves to (%v):\n%s", host, err, out)
		}
	}
	text, _ := os.ReadFile(kept)
	if info, _ := os.Stat(kept); strings.Count(string(text), "Include") != 1 || info.Mode().Perm() != 0o640 {
		t.Errorf("the linked file has mode %v and holds:\n%s", info.Mode(), text)
	}
}

func TestAHostInAnIncludedFileKeepsItsName(t *testing.T) {
	home := t.TempDir()
	folder := sshentry.Folder{Home: home, StateDir: filepath.Join(home, "state")}
	for name, text := range map[string]string{
		".ssh/config": "Include conf.d/*\n", ".ssh/conf.d/work": "Host prod\nInclude \"~/more hosts\" config\n", "more hosts": "Host backup\n",
	} {
		path := filepath.Join(home, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	// A cluster's own entry is included too, and must not stand in its way the second time.
	for _, name := range []string{"dev", "dev", "prod", "backup"} {
		err := folder.Write(sshentry.Entry{Cluster: name, ID: "1", NumNodes: 1, Key: wire.NewKey(), HostKey: wire.NewKey().Public()})
		if errors.Is(err, sshentry.ErrNameInUse) != (name != "dev") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
