// Package mamba installs conda-forge's packages on a machine that has nothing to install them with.
package mamba

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
)

const (
	publicChannel = "https://conda.anaconda.org/conda-forge"
	// connectTimeout keeps a node with no way out from holding its job up.
	connectTimeout = 10 * time.Second
	shownLines     = 20
)

// Installer is where packages come from, and where they are kept.
type Installer struct {
	// Cache holds downloads, and may be shared by several processes.
	Cache string
	// Off forbids downloads.
	Off bool
	// Channel and URL, that of micromamba, are empty for the public sources.
	Channel, URL string
	// Env is micromamba's environment. If it is nil, that is this process's.
	Env environ.Vars
	// Shared is a folder that other machines use too, or empty. It keeps micromamba. SharedPackages is one that is only read.
	Shared, SharedPackages string
}

// Packages is where micromamba unpacks what it downloads.
func (in Installer) Packages() string { return filepath.Join(in.Cache, "pkgs") }

// Create makes an environment. It is built aside, so its programs appear only once they can run. What else the folder holds stays.
func (in Installer) Create(ctx context.Context, prefix string, packages ...string) error {
	return in.with(ctx, func(run runner) error {
		draft := filepath.Join(prefix, ".draft")
		if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(prefix, 0o755)); err != nil {
			return err
		}
		defer os.RemoveAll(draft)
		if err := run(append([]string{"create", "--prefix", draft, "--relocate-prefix", prefix}, packages...)); err != nil {
			return err
		}
		return moveInto(draft, prefix)
	})
}

// Add installs more in an environment.
func (in Installer) Add(ctx context.Context, prefix string, packages ...string) error {
	return in.with(ctx, func(run runner) error {
		return run(append([]string{"install", "--freeze-installed", "--prefix", prefix}, packages...))
	})
}

// moveInto moves a folder's contents into another, over what has the same name. The programs go last.
func moveInto(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(entries, func(e os.DirEntry) bool { return e.Name() == "bin" }); at >= 0 {
		entries = append(append(entries[:at:at], entries[at+1:]...), entries[at])
	}
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		move := os.Rename
		if info, err := os.Stat(target); err == nil && info.IsDir() && entry.IsDir() {
			move = moveInto
		}
		if err := move(source, target); err != nil {
			return err
		}
	}
	return nil
}

// runner runs micromamba with a verb and its arguments.
type runner func(args []string) error

// with calls work once micromamba is there, and no other process is using the cache.
func (in Installer) with(ctx context.Context, work func(runner) error) error {
	if in.Off {
		return errors.New("nothing can be downloaded")
	}
	if err := os.MkdirAll(in.Cache, 0o755); err != nil {
		return err
	}
	lock, err := filelock.Acquire(ctx, filepath.Join(in.Cache, "lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	authorities, err := in.Authorities()
	if err != nil {
		return err
	}
	program, err := in.fetchMamba(ctx, authorities)
	if err != nil {
		return err
	}
	if err := in.reachChannel(ctx); err != nil {
		return err
	}
	env := in.Env
	if env == nil {
		env = environ.Parse(os.Environ())
	}
	env = env.With(environ.Vars{
		"CONDA_CHANNELS":  cmp.Or(in.Channel, "conda-forge"), // not an argument, as a mirror's address may hold a password
		"CONDA_PKGS_DIRS": strings.TrimSuffix(in.Packages()+","+in.SharedPackages, ","),
	})
	return work(func(args []string) error {
		cmd := exec.CommandContext(ctx, program, append(args, "--yes", "--no-rc", "--root-prefix", in.Cache, "--ssl-verify", authorities)...)
		// It inherits the lock, so that one whose caller was killed ends before the next begins.
		cmd.Env, cmd.ExtraFiles = env.List(), []*os.File{lock}
		err := RunQuietly(cmd)
		if errors.Is(err, os.ErrNotExist) {
			return errors.New("conda's packages need glibc, which this image lacks")
		}
		return err
	})
}

// reachChannel fails at once on a machine with no way to the channel. Micromamba would try again and again.
func (in Installer) reachChannel(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	err := download(ctx, cmp.Or(in.Channel, publicChannel)+"/noarch/absent", "", io.Discard)
	// Any answer will do, so only a failure to connect counts.
	if failure, ok := errors.AsType[*net.OpError](err); ok && (failure.Op == "dial" || failure.Op == "proxyconnect") {
		return fmt.Errorf("the conda channel cannot be reached: %w", failure)
	}
	return nil
}

// RunQuietly runs an installer, and gives the end of its output only if it fails.
func RunQuietly(cmd *exec.Cmd) error {
	// With a pipe, the installer would die halfway if this process did.
	log, err := os.CreateTemp("", "aloft-install-")
	if err != nil {
		return fmt.Errorf("making a file for the installer's output: %w", err)
	}
	defer log.Close()
	_ = os.Remove(log.Name())
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); err != nil {
		output, _ := io.ReadAll(io.NewSectionReader(log, 0, math.MaxInt64))
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		return fmt.Errorf("%w\n%s", err, strings.Join(lines[max(0, len(lines)-shownLines):], "\n"))
	}
	return nil
}
