// Package driver finds a node's GPU driver, and tests that the GPUs answer.
package driver

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
)

const (
	libcuda     = "libcuda.so.1"
	libraryPath = "LD_LIBRARY_PATH"
)

// System is a node as one script sees it.
type System struct {
	// Root is empty, except in tests.
	Root string
	Env  environ.Vars
}

func (s System) has(path ...string) bool {
	_, err := os.Stat(s.Root + filepath.Join(path...))
	return err == nil
}

// firstWith returns the first of the folders that holds a file, or "".
func (s System) firstWith(file string, folders []string) string {
	for _, folder := range folders {
		if filepath.IsAbs(folder) && s.has(folder, file) {
			return folder
		}
	}
	return ""
}

// multiarch is the folder of Debian's and Ubuntu's libraries.
func multiarch() string {
	return "/usr/lib/" + strings.NewReplacer("amd64", "x86_64", "arm64", "aarch64").Replace(runtime.GOARCH) + "-linux-gnu"
}

// Paths returns new values for PATH and LD_LIBRARY_PATH, where NVIDIA's driver is in a folder that they lack.
// GKE, WSL and CDI mount the driver and may run no ldconfig, after which PyTorch falls back on the CPU.
func (s System) Paths() environ.Vars {
	changed := environ.Vars{}
	add := func(name, folder string) {
		if folder != "" && !slices.Contains(filepath.SplitList(s.Env[name]), folder) {
			changed[name] = strings.TrimPrefix(s.Env[name]+":"+folder, ":")
		}
	}
	programs := s.firstWith("nvidia-smi", append(filepath.SplitList(s.Env["PATH"]),
		"/usr/local/nvidia/bin", "/home/kubernetes/bin/nvidia/bin", "/var/lib/nvidia/bin", "/usr/lib/wsl/lib"))
	add("PATH", programs)

	folders := []string{
		"/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/home/kubernetes/bin/nvidia/lib64", "/var/lib/nvidia/lib64",
		"/usr/lib/wsl/lib", "/run/opengl-driver/lib", "/.singularity.d/libs",
		multiarch() + "/nvidia/current", multiarch() + "/nvidia", multiarch() + "/tegra", multiarch(), "/usr/lib64",
	}
	if programs != "" {
		folders = append(folders, filepath.Join(programs, "../lib64"))
	}
	if folder := s.firstWith(libcuda, folders); folder != "" && s.loadedLibcuda() == "" {
		add(libraryPath, folder)
	}
	return changed
}

// loadedLibcuda returns the folder in which the dynamic loader finds libcuda, or "".
func (s System) loadedLibcuda() string {
	if folder := s.firstWith(libcuda, filepath.SplitList(s.Env[libraryPath])); folder != "" {
		return folder
	}
	var folders []string
	cache, _ := os.ReadFile(s.Root + "/etc/ld.so.cache") // it ends with a table of C strings
	for text := range bytes.SplitSeq(cache, []byte{0}) {
		if folder, found := bytes.CutSuffix(text, []byte("/"+libcuda)); found {
			folders = append(folders, string(folder))
		}
	}
	// Debian's loader does not look in lib64, and Red Hat's does not look in Debian's folders.
	if debian := strings.TrimPrefix(multiarch(), "/usr"); s.has(debian, "libc.so.6") {
		folders = append(folders, debian, multiarch())
	} else {
		folders = append(folders, "/lib64", "/usr/lib64")
	}
	return s.firstWith(libcuda, append(folders, "/lib", "/usr/lib"))
}
