package credentials

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
)

func TestAnAzThatHangsIsLeftBehind(t *testing.T) {
	bin := t.TempDir()
	if err := os.WriteFile(filepath.Join(bin, "az"), []byte("#!/bin/sh\n/bin/sleep 15\ntrue\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin)
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	start := time.Now()
	if key := accountKey(ctx, environ.Vars{}, "lab"); key != "" || time.Since(start) > 10*time.Second {
		t.Errorf("got %q after %s", key, time.Since(start))
	}
}
