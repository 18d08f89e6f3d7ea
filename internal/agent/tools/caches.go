package tools

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/environ"
)

// abandonedAfter is the age at which a copy that is still unfinished belongs to a node that has gone.
const abandonedAfter = 24 * time.Hour

// volume is the node's folder on the cache volume. Each uid has its own, as pip refuses another's.
func (n Node) volume(names ...string) string {
	return filepath.Join(append([]string{n.Settings.CacheVolume, "uid-" + strconv.Itoa(os.Getuid())}, names...)...)
}

// hasVolume reports whether there is a cache volume that the user can write to. Without one, caches are on the node's own disk.
func (n Node) hasVolume() bool {
	return n.Settings.CacheVolume != "" && os.MkdirAll(n.volume(), 0o755) == nil && unix.Access(n.volume(), unix.W_OK) == nil
}

// cacheVariables sends pip and uv straight to the volume, since they guard their caches against other processes.
// Conda does not. It writes to a folder of the node's and only reads the volume, which SharePackages fills.
func (n Node) cacheVariables() environ.Vars {
	if !n.hasVolume() {
		return environ.Vars{}
	}
	return environ.Vars{
		"PIP_CACHE_DIR": n.volume("pip"), "UV_CACHE_DIR": n.volume("uv"), "UV_PYTHON_CACHE_DIR": n.volume("uv-python"), "UV_LINK_MODE": "copy",
		"CONDA_PKGS_DIRS": n.condaPackages() + "," + n.sharedPackages(),
	}
}

func (n Node) condaPackages() string { return filepath.Join(n.Cache, "conda-pkgs") }

func (n Node) sharedPackages() string { return n.volume("conda") }

// LinkCaches links Hugging Face's models and datasets to the volume.
// Variables would either put its token there too, or overrule a task's HF_HOME.
func (n Node) LinkCaches() error {
	if n.Settings.CacheVolume == "" {
		return nil
	}
	if !n.hasVolume() {
		return fmt.Errorf("this user cannot write to cache_volume at %s, so downloads stay on this node", n.Settings.CacheVolume)
	}
	home := filepath.Join(n.Home, ".cache", "huggingface")
	err := errors.Join(os.MkdirAll(n.sharedPackages(), 0o755), os.MkdirAll(home, 0o755))
	for _, name := range []string{"hub", "datasets"} {
		shared := n.volume("huggingface", name)
		err = errors.Join(err, os.MkdirAll(shared, 0o755), link(shared, filepath.Join(home, name)))
	}
	if err != nil {
		return fmt.Errorf("linking ~/.cache/huggingface to the volume of cache_volume: %w", err)
	}
	return nil
}

// SharePackages copies to the cache volume the conda packages that the node has unpacked. Each appears there whole or not at all.
func SharePackages(dir nodedir.Dir, say func(string)) error {
	n := Open(dir, "") // nothing in the home is shared
	if !n.hasVolume() {
		return nil
	}
	announce := sync.OnceFunc(func() { say("aloft: copying new conda packages to the cache volume") })
	drafts := n.volume("conda-drafts")
	left, _ := os.ReadDir(drafts)
	for _, draft := range left {
		if info, err := draft.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.RemoveAll(filepath.Join(drafts, draft.Name()))
		}
	}
	// The slash makes the walk follow a link to a cache.
	for _, cache := range []string{n.condaPackages(), n.Installer().Packages()} {
		err := filepath.WalkDir(cache+"/", func(path string, entry fs.DirEntry, _ error) error {
			if entry == nil || !entry.IsDir() || !exists(filepath.Join(path, "info", "repodata_record.json")) { // conda writes that last
				return nil
			}
			name, _ := filepath.Rel(cache, path)
			if target := filepath.Join(n.sharedPackages(), name); !exists(target) {
				announce()
				return cmp.Or(share(path, drafts, target), fs.SkipDir)
			}
			return fs.SkipDir
		})
		if err != nil {
			return fmt.Errorf("copying conda's packages to the cache volume: %w", err)
		}
	}
	return nil
}

func share(folder, drafts, target string) error {
	if err := errors.Join(os.MkdirAll(drafts, 0o755), os.MkdirAll(filepath.Dir(target), 0o755)); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(drafts, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, os.DirFS(folder)); err != nil {
		return err
	}
	if err := os.Rename(draft, target); err != nil && !exists(target) { // another node may have been first
		return err
	}
	return nil
}
