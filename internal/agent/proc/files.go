// Package proc runs scripts so that they outlive the agent. Each runs under a
// detached shim, which owns its log and its exit status; the agent and the shim
// share only a folder.
package proc

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// folder is the path of one script's files.
type folder string

// fifo is a FIFO that the shim holds open until the script has ended, and
// writes a byte to whenever the log grows. Its end-of-file survives any crash.
func (f folder) fifo() string { return filepath.Join(string(f), "bell") }

// credentials holds the files of the task's credentials, until the script ends.
func (f folder) credentials() string { return filepath.Join(string(f), "credentials") }

func (f folder) startedFile() string { return filepath.Join(string(f), "started.json") }
func (f folder) stopFile() string    { return filepath.Join(string(f), "stop.json") }
func (f folder) exitFile() string    { return filepath.Join(string(f), "exit.json") }

// launch is what a shim reads on its standard input, which keeps secrets off the disk.
type launch struct {
	shell.Command
	Log string `json:"log"`
	// KeepsBackground is wire.ProcSpec.KeepsBackground.
	KeepsBackground bool `json:"keeps_background,omitempty"`
	// StartupLimit is the time between checks of the shell. One that two checks find in the same start-up file is ended.
	StartupLimit time.Duration `json:"startup_limit,omitempty"`
}

// started is what a shim records once the script runs.
type started struct {
	Shim   proctree.Process `json:"shim"`
	Script proctree.Process `json:"script"`
	Log    string           `json:"log"`
}

func (f folder) started() (started, error) { return atomicfile.ReadJSON[started](f.startedFile()) }

// stop is the terms of the SIGTERM that a shim is about to get.
type stop struct {
	Grace time.Duration `json:"grace"`
	Cause string        `json:"cause,omitempty"`
}

// reserveExit sets aside room for the exit status, so that a script that fills
// the disk still gets one.
func (f folder) reserveExit() error {
	return os.WriteFile(f.exitFile(), []byte(strings.Repeat(" ", 1024)), 0o600)
}

func (f folder) writeExit(exit wire.Exit) error {
	file, err := os.OpenFile(f.exitFile(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return json.NewEncoder(file).Encode(exit)
}

// Roots lists the shims and scripts that were ever started in dir. Whatever
// still runs of the node's jobs descends from one of them.
func Roots(dir string) []proctree.Process {
	entries, _ := os.ReadDir(dir)
	var roots []proctree.Process
	for _, entry := range entries {
		if s, err := folder(filepath.Join(dir, entry.Name())).started(); err == nil {
			roots = append(roots, s.Shim, s.Script)
		}
	}
	return roots
}
