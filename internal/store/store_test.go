package store

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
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

func TestRecordRoundTrip(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd ?#% name")
	s := open(t, dir)
	want := &Cluster{
		Name: "a", ID: "1", CloudName: "a-1", Status: Up, EverUp: true, Launched: time.UnixMilli(5), Updated: time.UnixMilli(6), LastUse: `x'); --`,
		Offer:   provider.Offer{Place: provider.Place{Provider: "p", Scope: "s"}, CPUs: 0.5},
		Request: provider.Request{NumNodes: 1, Autostop: &task.Autostop{Down: true}}, Nodes: []provider.Node{{ID: "n", Devices: []string{"0"}}},
	}
	// An update from a stale copy must not take the job counter back.
	if err := errors.Join(s.AddCluster(t.Context(), want, Keys{}), s.NoteJob(t.Context(), want, 9, ""), s.UpdateCluster(t.Context(), want)); err != nil {
		t.Fatal(err)
	}
	want.LastJobID = 9
	if got, err := open(t, dir).Cluster(t.Context(), "a"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
	files, _ := filepath.Glob(filepath.Join(filepath.Dir(dir), "*", "*"))
	for _, path := range append(files, dir) {
		if info, _ := os.Stat(path); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestUnreadableStateIsRefused(t *testing.T) {
	newer, damaged := t.TempDir(), t.TempDir()
	if _, err := open(t, newer).db.ExecContext(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)`); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(damaged, "state.db"), []byte(strings.Repeat("junk", 2000)), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, advice := range map[string]string{newer: "upgrade", damaged: "status --discover"} {
		if _, err := Open(t.Context(), dir); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v, want advice to %s", err, advice)
		}
	}
}

func TestLeases(t *testing.T) {
	dir := t.TempDir()
	mine, other := open(t, dir), open(t, dir)
	take := func() error {
		return other.WithLease(t.Context(), "c", "down", func(context.Context) error { return nil })
	}
	change := func(column string, value any) {
		if _, err := mine.db.ExecContext(t.Context(), `UPDATE leases SET `+column+` = $1`, value); err != nil {
			t.Fatal(err)
		}
	}
	dead := exec.CommandContext(t.Context(), "true")
	if err := dead.Run(); err != nil {
		t.Fatal(err)
	}

	for name, test := range map[string]struct {
		meanwhile func()
		free      bool
	}{
		"a live holder":                  {func() {}, false},
		"a dead holder":                  {func() { change("pid", dead.Process.Pid) }, true},
		"a holder on another machine":    {func() { change("pid", dead.Process.Pid); change("machine", "elsewhere") }, false},
		"a holder that stopped renewing": {func() { change("expires_at", 0) }, true},
	} {
		err := mine.WithLease(t.Context(), "c", "launch", func(context.Context) error {
			test.meanwhile()
			return take()
		})
		if held, ok := errors.AsType[*HeldError](err); test.free && err != nil || !test.free && (!ok || held.Purpose != "launch") {
			t.Errorf("with %s: %v", name, err)
		}
		if err := take(); err != nil {
			t.Errorf("after %s: %v", name, err)
		}
	}
}
