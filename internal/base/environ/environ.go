// Package environ carries a caller's environment variables as a value, so that
// nothing below the command line reads the environment of the process.
package environ

import (
	"cmp"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Vars maps variable names to values.
type Vars map[string]string

// Parse reads NAME=VALUE pairs, as os.Environ returns them.
func Parse(pairs []string) Vars {
	vars := make(Vars, len(pairs))
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			vars[name] = value
		}
	}
	return vars
}

// List returns sorted NAME=VALUE pairs, as exec.Cmd takes them.
func (v Vars) List() []string {
	pairs := make([]string, 0, len(v))
	for _, name := range slices.Sorted(maps.Keys(v)) {
		pairs = append(pairs, name+"="+v[name])
	}
	return pairs
}

// With returns a copy in which the given variables win.
func (v Vars) With(more map[string]string) Vars {
	merged := make(Vars, len(v)+len(more))
	maps.Copy(merged, v)
	maps.Copy(merged, more)
	return merged
}

// IsOn reports whether a switch is set to 1 or true.
func (v Vars) IsOn(name string) bool {
	return v[name] == "1" || strings.EqualFold(v[name], "true")
}

// Home is the user's home folder.
func (v Vars) Home() string { return v["HOME"] }

// StateDir is the folder in which aloft keeps everything it stores.
func (v Vars) StateDir() string {
	if dir := v["ALOFT_HOME"]; dir != "" {
		return v.ExpandHome(dir)
	}
	return filepath.Join(v.Home(), ".aloft")
}

// CacheDir holds what aloft can download or build again.
func (v Vars) CacheDir() string {
	if dir := v["ALOFT_CACHE_DIR"]; dir != "" {
		return v.ExpandHome(dir)
	}
	return filepath.Join(v.StateDir(), "cache")
}

// ExpandHome replaces a leading ~ with the home folder.
func (v Vars) ExpandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(v.Home(), path[1:])
	}
	return path
}

// LookPath returns the path of a program, or "". It searches this PATH, which need not be the process's.
func (v Vars) LookPath(program string) string {
	for _, folder := range filepath.SplitList(cmp.Or(v["PATH"], "/usr/bin")) {
		if path, err := exec.LookPath(filepath.Join(folder, program)); err == nil && filepath.IsAbs(folder) {
			return path
		}
	}
	return ""
}
