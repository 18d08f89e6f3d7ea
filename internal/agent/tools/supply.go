package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/filelock"
)

const (
	supplyTimeout = 30 * time.Minute
	// failureMemory is how long a failed install is not tried again. A Makefile may call a tool a hundred times.
	failureMemory = 30 * time.Second
	failureSuffix = ".failed"
)

// source is one way to install a tool.
type source struct {
	name    string
	install func(context.Context) error
}

// sources lists the ways in which this node can install a tool, best first.
func (n Node) sources(t tool, system *systemInstaller) (all []source) {
	if t.conda != "" && runsCondaPackages() && (t.name != conda || !n.Settings.NoConda) {
		all = append(all, source{"conda-forge", func(ctx context.Context) error { return n.installFromConda(ctx, t) }})
	}
	if packages := system.packages(t); len(packages) > 0 {
		all = append(all, source{system.name, func(ctx context.Context) error { return system.install(ctx, packages) }})
	}
	if t.name == compiler { // only the system's compiler finds the libraries that a task installs with apt
		slices.Reverse(all)
	}
	return all
}

// prefix is where conda-forge's build of a tool goes.
func (n Node) prefix(t tool) string {
	if t.name == python || t.name == conda {
		return n.base()
	}
	return n.own(t.name)
}

// supply installs a tool unless it is there. Callers that arrive meanwhile wait for it.
func (n Node) supply(ctx context.Context, t tool, isThere func() bool) error {
	if isThere() {
		return nil
	}
	if n.Settings.Off {
		return errors.New("tools.supply is off")
	}
	ctx, cancel := context.WithTimeout(ctx, supplyTimeout)
	defer cancel()
	// The lock is in the home, which all the nodes with one base environment share.
	lockFile := filepath.Join(n.Home, ".aloft-tools", "lock")
	if err := errors.Join(os.MkdirAll(filepath.Dir(lockFile), 0o755), os.MkdirAll(n.own(), 0o755)); err != nil {
		return err
	}
	lock, err := filelock.Acquire(ctx, lockFile)
	if err != nil {
		return err
	}
	defer lock.Close()
	if isThere() {
		return nil
	}

	failure := n.own(t.name + failureSuffix)
	if info, err := os.Stat(failure); err == nil && time.Since(info.ModTime()) < failureMemory {
		cause, _ := os.ReadFile(failure)
		return errors.New(string(cause))
	}
	if err = n.install(ctx, t, isThere); err != nil {
		_ = os.WriteFile(failure, []byte(err.Error()), 0o600)
		return err
	}
	return n.pinBasePython()
}

func (n Node) install(ctx context.Context, t tool, isThere func() bool) error {
	sources := n.sources(t, n.systemInstaller())
	if len(sources) == 0 {
		if t.name == conda && n.Settings.NoConda {
			return errors.New("provision.install_conda is off")
		}
		return errors.New("no package of it can be installed on this node; use an image that has it")
	}
	var causes []string
	for _, s := range sources {
		n.say("this node has no %s; installing it from %s", t.name, s.name)
		err := s.install(ctx)
		if err == nil && isThere() {
			return nil
		} else if err == nil {
			err = errors.New("the package has no such program")
		}
		causes = append(causes, fmt.Sprintf("from %s: %v", s.name, err))
	}
	return fmt.Errorf("%s\nUse an image that has it, or name mirrors under `tools` in the config", strings.Join(causes, "\n"))
}

func (n Node) installFromConda(ctx context.Context, t tool) error {
	if err := n.unpackBesideTools(); err != nil {
		return fmt.Errorf("making a folder for packages: %w", err)
	}
	if t.name == conda {
		return n.installConda(ctx, t)
	}
	return n.Installer().Create(ctx, n.prefix(t), strings.Fields(t.conda)...)
}

// unpackBesideTools has packages unpacked on the file system of the tools, which can then link to their files and need not copy them.
// In a pod the node's own folder is on another. A cache that several nodes share stays where it is.
func (n Node) unpackBesideTools() error {
	if n.Cache != n.Dir.Path("cache") {
		return nil
	}
	return errors.Join(os.MkdirAll(n.Cache, 0o755), os.MkdirAll(n.own("pkgs"), 0o755), link(n.own("pkgs"), n.Installer().Packages()))
}
