package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestOnlyItsOwnerCanReadTheState(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#% name")
	check(t, open(t, dir).AddCluster(t.Context(), &Cluster{}, Keys{}))
	files, _ := filepath.Glob(filepath.Join(filepath.Dir(dir), "*", "*"))
	for _, path := range append(files, dir) {
		if info, _ := os.Stat(path); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestUnreadableStateIsRefused(t *testing.T) {
	newer, damaged := t.TempDir(), t.TempDir()
	must(open(t, newer).db.ExecContext(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)`))
	if err := os.WriteFile(filepath.Join(damaged, "state.db"), []byte(strings.Repeat("junk", 2000)), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, advice := range map[string]string{newer: "upgrade", damaged: "status --discover"} {
		if _, err := Open(t.Context(), dir); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v, want advice to %s", err, advice)
		}
	}
}
