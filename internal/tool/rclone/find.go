package rclone

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/tool/mamba"
)

const (
	// version is the one that is supplied, and oldestMinor the oldest 1.x that has every flag and call used here.
	version     = "1.73.3"
	oldestMinor = 69

	supplyTimeout = 30 * time.Minute
)

// Find returns the rclone on a PATH if that is recent enough, and otherwise supplies one.
func Find(ctx context.Context, vars environ.Vars, installer mamba.Installer, events event.Sink) (Program, error) {
	return FindWithProxy(ctx, vars, installer, nil, events)
}

// FindWithProxy is Find for an rclone that must make every connection through a proxy, unless that is nil.
func FindWithProxy(ctx context.Context, vars environ.Vars, installer mamba.Installer, proxy Proxy, events event.Sink) (Program, error) {
	ctx, cancel := context.WithTimeout(ctx, supplyTimeout)
	defer cancel()
	authorities, err := installer.Authorities()
	if err != nil {
		return Program{}, fmt.Errorf("finding certificates to trust: %w", err)
	}
	p := Program{Env: environ.Vars{"SSL_CERT_FILE": authorities}, Proxy: proxy}
	for name, value := range vars {
		if !strings.HasPrefix(name, "RCLONE_") { // the user's own settings, such as a dry run, are not meant for aloft
			p.Env[name] = value
		}
	}
	for _, folder := range filepath.SplitList(vars["PATH"]) {
		p.Path = filepath.Join(folder, "rclone")
		if filepath.IsAbs(folder) && p.isRecent(ctx) {
			return p, nil
		}
	}
	if p.Path, err = supply(ctx, installer, events); err != nil {
		needed := fmt.Sprintf("rclone 1.%d or later", oldestMinor)
		if proxy != nil {
			needed = "an rclone with --http-proxy, such as " + version
		}
		return p, fmt.Errorf("buckets need %s, which could not be supplied: %w\n"+
			"Put it on PATH, or name mirrors under `tools` in the config",
			needed, err)
	}
	return p, nil
}

func (p Program) isRecent(ctx context.Context) bool {
	args := []string{"version"}
	if p.Proxy != nil {
		args = append(args, proxyFlag) // one that lacks the flag refuses it
	}
	output, _ := exec.CommandContext(ctx, p.Path, args...).Output()
	var major, minor int
	_, err := fmt.Sscanf(string(output), "rclone v%d.%d", &major, &minor)
	return err == nil && major == 1 && minor >= oldestMinor
}

func supply(ctx context.Context, installer mamba.Installer, events event.Sink) (string, error) {
	path := filepath.Join(installer.Cache, "rclone-"+version)
	isThere := func() bool { _, err := os.Stat(path); return err == nil }
	if isThere() {
		return path, nil
	}
	if installer.Off {
		return "", errors.New("tools.supply is off")
	}
	if err := os.MkdirAll(installer.Cache, 0o755); err != nil {
		return "", err
	}
	lock, err := filelock.Acquire(ctx, path+".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if isThere() {
		return path, nil
	}
	events.Progressf("installing rclone %s", version)
	scratch := path + ".env"
	defer os.RemoveAll(scratch)
	if err := installer.Create(ctx, scratch, "rclone="+version); err != nil {
		return "", err
	}
	return path, os.Rename(filepath.Join(scratch, "bin", "rclone"), path)
}
