package rclone_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
	"github.com/aloft-run/aloft/internal/tool/mamba"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

func realProgram(t *testing.T) rclone.Program {
	t.Parallel()
	return rclone.Program{Path: stores.Rclone(t), Env: environ.Vars{"HOME": t.TempDir()}}
}

// write gives every file the same time, so that only the contents tell two versions apart.
func write(t *testing.T, folder, name, text string) {
	t.Helper()
	path, when := filepath.Join(folder, name), time.Unix(1e9, 0)
	if err := errors.Join(os.WriteFile(path, []byte(text), 0o700), os.Chtimes(path, when, when)); err != nil {
		t.Fatal(err)
	}
}

func TestCopiesNoticeAChangeOfTheSameSizeAndTime(t *testing.T) {
	program, source, copied := realProgram(t), t.TempDir(), t.TempDir()
	bucket := rclone.Remote{URI: "s3://data", Path: t.TempDir(), Settings: map[string]string{"type": "local"}}
	write(t, source, "unlisted", "stays behind")
	for _, version := range []struct {
		text      string
		transfers int
	}{{"one", 1}, {"one", 0}, {"two", 1}} {
		write(t, source, "file", version.text)
		if stats, err := program.Upload(t.Context(), source, []string{"file"}, bucket, nil); err != nil || stats.Transfers != version.transfers {
			t.Fatalf("uploading %+v: %d transfers, %v", version, stats.Transfers, err)
		}
	}
	for _, existing := range []rclone.Existing{{}, {Foreign: true, Settled: true}, {Changed: []string{"file"}, Settled: true}} {
		write(t, copied, "file", "own")
		err := program.Download(t.Context(), bucket, false, copied, existing, nil)
		files, _ := os.ReadDir(copied)
		if got, _ := os.ReadFile(filepath.Join(copied, "file")); err != nil || string(got) != "two" || len(files) != 1 {
			t.Errorf("downloading over %+v: got %q among %v: %v", existing, got, files, err)
		}
	}
	if isObject, err := program.Probe(t.Context(), bucket.Below("file")); !isObject || err != nil {
		t.Errorf("a file was not found to be one object: %v", err)
	}
}

func TestAStoresRefusalIsClassifiedAndShowsNoSecret(t *testing.T) {
	program := realProgram(t)
	for _, c := range []struct {
		status int
		code   string
		want   error
	}{{http.StatusNotFound, "NoSuchBucket", rclone.ErrMissing}, {http.StatusForbidden, "AccessDenied", rclone.ErrDenied}} {
		store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>not with hunter2</Message></Error>", c.code)
		}))
		_, err := program.Probe(t.Context(), rclone.Remote{
			URI: "s3://data", Path: "data", Settings: map[string]string{"type": "s3", "provider": "Other", "endpoint": store.URL},
			Secrets: map[string]string{"access_key_id": "dummy-id", "secret_access_key": "hunter2"},
		})
		store.Close()
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.code, err, c.want)
		}
		testenv.Match(t, fmt.Sprint(err), "^s3://data: ", "!hunter2")
	}
}

func TestFindPassesOverAnOldRcloneAndTheUsersSettings(t *testing.T) {
	old, recent := t.TempDir(), filepath.Dir(stores.Rclone(t))
	write(t, old, "rclone", "#!/bin/sh\necho rclone v1.60.1\n")
	offline := mamba.Installer{Cache: t.TempDir(), Off: true}
	program, err := rclone.Find(t.Context(), environ.Vars{"PATH": old + ":" + recent, "RCLONE_DRY_RUN": "true"}, offline, nil)
	if err != nil || filepath.Dir(program.Path) != recent || program.Env["RCLONE_DRY_RUN"] != "" {
		t.Errorf("got %+v: %v", program, err)
	}
	_, err = rclone.Find(t.Context(), environ.Vars{"PATH": old}, offline, nil)
	testenv.Match(t, fmt.Sprint(err), `rclone 1\.\d+ or later.*tools.supply is off.*Put it on PATH`)
}

func TestALineBreakCannotAddASettingToAMountsConfig(t *testing.T) {
	_, err := rclone.Remote{URI: "s3://data", Secrets: map[string]string{"secret_access_key": "hunter2\nendpoint = other"}}.ConfigFile()
	testenv.Match(t, fmt.Sprint(err), "secret_access_key for s3://data has a line break", "!hunter2")
}
