package workdirs_test

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/workdirs"
	"github.com/aloft-run/aloft/internal/wire"
)

func write(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAFolderHasTheJobsFilesOverTheWorkersAndKeepsOnlyResults(t *testing.T) {
	home := t.TempDir()
	folders := &workdirs.Folders{Home: home, Shared: home + "/sky_workdir", Root: home + "/sky_workdirs", Records: t.TempDir()}
	write(t, folders.Shared, map[string]string{
		"conf/lr": "worker's", "conf/seed": "7", "out/notes": "", "model": "", ".venv/pyvenv.cfg": "", "__pycache__/a.pyc": "",
	})
	if err := os.Truncate(folders.Shared+"/model", 1<<30); err != nil {
		t.Fatal(err)
	}
	spec := wire.ProcSpec{ID: wire.ProcID{Job: 1}, Workdir: "1"}
	own := folders.Path(spec.Workdir)
	write(t, own, map[string]string{"conf/lr": "job's"})
	if err := folders.Complete(spec); err != nil {
		t.Fatal(err)
	}

	for name, want := range map[string]string{"conf/lr": "job's", "conf/seed": "7", ".venv/pyvenv.cfg": ""} {
		if got, err := os.ReadFile(filepath.Join(own, name)); err != nil || string(got) != want {
			t.Errorf("%s holds %q, want %q: %v", name, got, want, err)
		}
	}
	for name, wantLink := range map[string]bool{"model": true, ".venv": true, "out": false, "conf/seed": false} {
		if _, err := os.Readlink(filepath.Join(own, name)); (err == nil) != wantLink {
			t.Errorf("%s should be a link: %v", name, wantLink)
		}
	}

	write(t, own, map[string]string{"out/result": "0.9", "conf/seed": "8"})
	left := func(root string) (names []string) {
		_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, _ error) error {
			if !entry.IsDir() {
				names = append(names, name)
			}
			return nil
		})
		return names
	}
	folders.Clean(func(wire.ProcID) bool { return false })
	if len(left(own)) != 6 {
		t.Errorf("a running job has %q", left(own))
	}
	folders.Clean(func(wire.ProcID) bool { return true })
	if !slices.Equal(left(own), []string{"conf/seed", "out/result"}) {
		t.Errorf("an ended job has %q", left(own))
	}
	if seed, _ := os.ReadFile(folders.Shared + "/conf/seed"); string(seed) != "7" || len(left(folders.Shared)) != 6 || !folders.InUse("1") {
		t.Errorf("the worker has %q, and the seed %q", left(folders.Shared), seed)
	}
}

func TestOnlyTheHomesWorkdirIsReplaced(t *testing.T) {
	folders := &workdirs.Folders{Home: "/root", Shared: "/root/sky_workdir", Root: "/root/sky_workdirs"}
	for value, want := range map[string]string{
		"~/sky_workdir":                         "~/sky_workdirs/1",
		`cd "$HOME"/sky_workdir/a`:              `cd "$HOME"/sky_workdirs/1/a`,
		"/root/sky_workdir:/root/sky_workdir/b": "/root/sky_workdirs/1:/root/sky_workdirs/1/b",
		"s3://bucket/sky_workdir/x":             "",
		"s3://bucket/root/sky_workdir/x":        "",
		"~/sky_workdir-old ~/sky_workdirs":      "",
	} {
		if got := folders.Redirect(wire.ProcSpec{Workdir: "1", Env: map[string]string{"A": value}}).Env["A"]; got != cmp.Or(want, value) {
			t.Errorf("%s became %s", value, got)
		}
	}
}
