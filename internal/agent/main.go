// Package agent is the program that runs on every node.
package agent

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/aloft-run/aloft/internal/agent/door"
	"github.com/aloft-run/aloft/internal/agent/fuse"
	"github.com/aloft-run/aloft/internal/agent/limits"
	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/peerssh"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// Name is the file name under which a binary acts as the agent.
const Name = "aloft-agent"

// command is one of the agent's subcommands. Each takes a folder.
type command func(context.Context, nodedir.Dir) error

func commands() map[string]command {
	all := map[string]command{
		// Run by providers.
		"checksum": printChecksum,
		"share":    share,
		"start":    start,
		"relay":    relay,
		"remove":   remove,
		"gate":     door.Gate,
		// Run by the agent itself, and by a container's stub.
		"init":  supervise.Run,
		"serve": serve,
		"shim":  shim,
		// Run as root, beside containers that may not mount.
		"fuse-helper": fuse.Help,
	}
	maps.Copy(all, hostCommands())
	return all
}

// Main runs the agent's command line and returns its exit code.
func Main(args []string) int {
	// These are run by jobs and by rclone, and take more arguments.
	wrappers := map[string]func(context.Context, nodedir.Dir, []string) int{
		"ssh": peerssh.Main, tools.Command: tools.Main, fuse.Command: fuse.Main,
	}
	if len(args) >= 2 && wrappers[args[0]] != nil {
		return wrappers[args[0]](context.Background(), nodedir.Dir(args[1]), args[2:])
	}
	if len(args) != 2 || commands()[args[0]] == nil {
		fmt.Fprintf(os.Stderr, "%s is started by aloft on each node; it is not meant to be run by hand.\n", Name)
		return 2
	}
	dir, err := filepath.Abs(args[1])
	if err == nil {
		err = commands()[args[0]](context.Background(), nodedir.Dir(dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// shim runs the script whose folder is given, which is two levels below the node's.
func shim(ctx context.Context, folder nodedir.Dir) error {
	limits.Raise() // Go has changed the limit on open files again
	return proc.Shim(string(folder), os.Stdin, func(since time.Time, say func(string)) error {
		dir := nodedir.Dir(folder.Path("..", ".."))
		if err := tools.SharePackages(dir, say); err != nil { // they are only downloaded again, so the script has not failed
			say("aloft: " + err.Error())
		}
		return mounts.AwaitUploads(ctx, dir, since, mounts.StallLimit, say)
	})
}

// start reads a Boot and answers with a Booted, one line of JSON each.
func start(ctx context.Context, dir nodedir.Dir) error {
	line, err := bufio.NewReader(os.Stdin).ReadBytes('\n')
	if err != nil {
		return fmt.Errorf("reading the node's identity: %w", err)
	}
	var boot wire.Boot
	if err := json.Unmarshal(line, &boot); err != nil {
		return fmt.Errorf("decoding the node's identity: %w", err)
	}
	booted, err := supervise.Start(ctx, dir, boot)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(booted)
}

// remove removes the node. If its standard input holds an Ending, that is left
// beside the folder, in DIR.ended, for the provider to report.
func remove(ctx context.Context, dir nodedir.Dir) error {
	var ending wire.Ending
	if json.NewDecoder(os.Stdin).Decode(&ending) == nil {
		_ = atomicfile.WriteJSON(string(dir)+".ended", ending) // a full disk must not keep a node alive
	}
	return supervise.Remove(ctx, dir)
}
