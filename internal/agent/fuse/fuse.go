// Package fuse mounts for rclone, on nodes that lack the program or the privilege for that.
// The agent stands in for fusermount, and tries in turn: the mount itself, the
// machine's own fusermount, and a privileged helper that looks for such requests.
package fuse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/shellquote"
)

const (
	// Command is the agent's subcommand that Main serves.
	Command = "fusermount"

	device      = "/dev/fuse"
	kind        = "fuse.rclone"
	refusalFile = "refusal"
)

// Install puts the stand-in for fusermount in a folder, which must be first on rclone's PATH.
func Install(node nodedir.Dir, folder, path string) error {
	script := fmt.Sprintf("#!/bin/sh\nPATH=%s exec %s \"$@\" 2>%s\n",
		shellquote.Word(path), shellquote.Join(node.Binary(), Command, string(node)), shellquote.Word(filepath.Join(folder, refusalFile)))
	_ = os.Remove(filepath.Join(folder, refusalFile))
	return atomicfile.Write(filepath.Join(folder, "fusermount3"), []byte(script), 0o700)
}

// LastRefusal is why the stand-in in a folder failed, or "".
func LastRefusal(folder string) string {
	text, _ := os.ReadFile(filepath.Join(folder, refusalFile))
	return string(bytes.TrimSpace(text))
}

// Unmount detaches a mount, even one that is in use or whose rclone is dead.
func Unmount(ctx context.Context, node nodedir.Dir, point string) error {
	if output, err := exec.CommandContext(ctx, node.Binary(), Command, string(node), "-u", "-z", point).CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}

// request is what fusermount is asked to do at a folder.
type request struct {
	Unmount  bool `json:"unmount,omitempty"`
	ReadOnly bool `json:"read_only,omitempty"`
}

// Main takes fusermount's arguments: `-o OPTIONS -- FOLDER`, or `-u FOLDER`.
func Main(ctx context.Context, node nodedir.Dir, args []string) int {
	err := errors.New("no folder was named")
	if len(args) > 1 {
		req := request{Unmount: args[0] == "-u", ReadOnly: slices.Contains(strings.Split(args[1], ","), "ro")}
		err = req.fulfil(ctx, node, args[len(args)-1], args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// mounted is a line of a process's table of mounts.
type mounted struct{ id, point, options string }

// mountsOf lists the mounts of rclone that a process, or "self", can see.
func mountsOf(process string) (all []mounted) {
	table, _ := os.ReadFile(filepath.Join("/proc", process, "mountinfo"))
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		before, options, found := strings.Cut(line, " - "+kind+" ")
		if fields := strings.Fields(before); found && len(fields) > 4 {
			all = append(all, mounted{fields[0], unescape.Replace(fields[4]), options})
		}
	}
	return all
}

// IsMounted reports whether a bucket is mounted at a path, without touching it.
func IsMounted(point string) bool {
	return slices.ContainsFunc(mountsOf("self"), func(m mounted) bool { return m.point == point })
}
