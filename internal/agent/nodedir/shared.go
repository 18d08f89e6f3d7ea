package nodedir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/wire"
)

// A home on a volume may be that of other nodes too, and yet ~/sky_workdir and ~/sky_logs must be each node's own.
// So each such name is a link into the agent's folder. That folder has the same path on every node and is never shared,
// so the one link leads each node to its own files. A second link leads back to the volume, where the files outlive the node.

const (
	workdirName     = "sky_workdir"
	logsName        = "sky_logs"
	privateHomeName = "sky_home"
)

func linkedNames() []string { return []string{workdirName, logsName, ".sky/hooks", wire.HostsFile} }

// linksDir stands in for the parts of a shared home that are the node's own.
func (d Dir) linksDir() string { return d.Path("own") }

// privateHomeLink leads to the home of a node that could not put its links in the shared one.
func (d Dir) privateHomeLink() string { return d.Path("private-home") }

// Own returns the folder in which the node keeps its logs and tools, which is its home unless that may be shared.
func (d Dir) Own(home string) string {
	if _, err := os.Stat(d.linksDir()); err == nil {
		return d.linksDir()
	}
	return home
}

// isVolume reports whether a home is mounted apart from the system, and does not hold the agent's folder.
func (d Dir) isVolume(home string) bool {
	device := func(path string) uint64 {
		var stat syscall.Stat_t
		_ = syscall.Stat(path, &stat) // both folders exist
		return uint64(stat.Dev)       //nolint:unconvert // it has 32 bits on macOS
	}
	inHome, _ := filepath.Rel(home, string(d))
	return !filepath.IsLocal(inHome) && device(home) != device("/")
}

// separate keeps the node's files apart from those of other nodes with the same home, and returns the home to use.
func (d Dir) separate(home string, identity Identity) (string, error) {
	if private, err := os.Readlink(d.privateHomeLink()); err == nil {
		return private, nil
	} else if d.Own(home) != home {
		return home, nil
	}
	// A pod's host name tells apart two users' clusters of one name, and is the same when a cluster is launched again.
	host, _ := os.Hostname()
	node := fmt.Sprintf(".%s-%s-%.4x", identity.Cluster, wire.NodeName(identity.Index), sha256.Sum256([]byte(host)))

	if slices.ContainsFunc(linkedNames(), func(name string) bool { return d.isTaken(home, name) }) {
		if _, err := os.Stat(d.ClusterConfigFile()); err == nil {
			return home, nil // an earlier agent of this node made the folders, and a job may be running in them
		}
		return d.makePrivateHome(home, filepath.Join(home, privateHomeName+node))
	}

	// Job IDs start again with each cluster, so the logs are also told apart by its key.
	logs := fmt.Sprintf("%s%s-%.4x", logsName, node, sha256.Sum256(identity.Keys.Host.Public()))
	draft := d.linksDir() + ".new"
	err := errors.Join(os.RemoveAll(draft), os.MkdirAll(filepath.Join(draft, ".sky", "hooks"), 0o755),
		os.Symlink(filepath.Join(home, workdirName+node), filepath.Join(draft, workdirName)),
		os.Symlink(filepath.Join(home, logs), filepath.Join(draft, logsName)))
	if err == nil {
		err = os.Rename(draft, d.linksDir())
	}
	if err != nil {
		return "", fmt.Errorf("making the node's own folders: %w", err)
	}
	return home, nil
}

// isTaken reports whether something other than the node's link has a name in the home.
func (d Dir) isTaken(home, name string) bool {
	target, err := os.Readlink(filepath.Join(home, name))
	return !errors.Is(err, fs.ErrNotExist) && target != filepath.Join(d.linksDir(), name)
}

// makePrivateHome leaves alone the folders that are in the way of the links, as another cluster may be using them.
// The new home is on the volume too, and has a link to everything else that the shared home holds.
func (d Dir) makePrivateHome(shared, private string) (string, error) {
	entries, err := os.ReadDir(shared)
	err = errors.Join(err, os.MkdirAll(private, 0o755))
	for _, entry := range entries {
		name := entry.Name()
		kind, _, _ := strings.Cut(name, ".")
		isNodes := kind == workdirName || kind == logsName || kind == privateHomeName || name == ".sky" || name == ".aloft-tools"
		if err == nil && !isNodes {
			err = link(filepath.Join(shared, name), filepath.Join(private, name))
		}
	}
	if err == nil {
		err = link(private, d.privateHomeLink())
	}
	if err != nil {
		return "", fmt.Errorf("making the node's own home: %w", err)
	}
	return private, nil
}

// Relink makes the links of a shared home and the folders that they lead to, which a job of any node may have deleted.
func (d Dir) Relink(home string) error {
	if d.Own(home) == home {
		return nil
	}
	for _, name := range linkedNames() {
		path, own := filepath.Join(home, name), filepath.Join(d.linksDir(), name)
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), link(own, path))
		if folder, notLink := os.Readlink(own); notLink == nil {
			err = errors.Join(err, os.MkdirAll(folder, 0o755))
		}
		if err != nil {
			return fmt.Errorf("linking ~/%s to the node's own: %w", name, err)
		}
	}
	if d.isTaken(home, workdirName) {
		return fmt.Errorf("the link ~/%s has been replaced, so every node with this volume would share one workdir; move it away", workdirName)
	}
	return nil
}

// link makes a symbolic link, unless something has the name.
func link(target, path string) error {
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
