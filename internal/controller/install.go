package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"golang.org/x/mod/semver"

	"github.com/aloft-run/aloft/internal/agentbin"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// TokenVar gives the server its owner's token, which stays the same so that a client carries on through a restart.
	TokenVar = "ALOFT_CONTROLLER_TOKEN"
	// ClusterVar gives it the provider.Ref of the cluster that it runs on, as JSON.
	ClusterVar = "ALOFT_CONTROLLER_CLUSTER"
	// port is where the server listens, on its node's loopback.
	port = 46581
)

// build tells which of two copies of aloft is the newer.
type build struct {
	Digest  string    `json:"digest"`
	Version string    `json:"version"`
	Written time.Time `json:"written"`
}

func (c *Cluster) ownBuild() (own build, err error) {
	if info, ok := debug.ReadBuildInfo(); ok {
		own.Version = info.Main.Version
	}
	executable, _ := os.Executable() // BuildDigest reports that
	if info, err := os.Stat(executable); err == nil {
		own.Written = info.ModTime().UTC()
	}
	own.Digest, err = c.Kits.BuildDigest()
	return own, err
}

func (b build) replaces(other build) bool {
	order := b.Written.Compare(other.Written)
	if semver.IsValid(b.Version) && semver.IsValid(other.Version) {
		order = cmp.Or(semver.Compare(b.Version, other.Version), order)
	}
	return b.Digest != other.Digest && order > 0
}

// install makes the node run the server, from this build if that is the newer, and returns how it runs.
func (c *Cluster) install(
	ctx context.Context, record *store.Cluster, head node.Client, events event.Sink,
) (daemon wire.Daemon, err error) {
	own, err := c.ownBuild()
	if err != nil {
		return daemon, err
	}
	found, err := head.FindDaemon(ctx)
	if err != nil {
		return daemon, err
	}
	var has build
	_ = json.Unmarshal([]byte(found.Daemon.Note), &has) // a new node has none
	if has.replaces(own) {
		return found.Daemon, nil
	}
	identity, err := c.Manager.ControllerIdentity(record.Offer.Place, record.Name, roleOf(record))
	if err == nil {
		err = send(ctx, head, identity.Files, found.Dir, events)
	}
	daemon = c.daemon(record, identity, found)
	if err != nil {
		return daemon, err
	}
	if has.Digest == own.Digest || has.Digest != "" && !own.replaces(has) {
		return daemon, head.RunDaemon(ctx, daemon)
	}
	note, _ := json.Marshal(own) // plain structs always encode
	daemon.Note = string(note)
	return daemon, events.Step("Installing aloft on "+record.Name, func() error {
		kit, err := c.Kits.Kit(ctx, found.Arch)
		if err == nil {
			err = send(ctx, head, kit, found.Dir, events)
		}
		if err != nil {
			return err
		}
		return head.RunDaemon(ctx, daemon)
	})
}

// send goes by names, backwards. So a kit's program comes last, and has its agents if it restarts meanwhile.
func send(ctx context.Context, head node.Client, files map[string]string, dir string, events event.Sink) error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(files))) {
		if err := head.Push(ctx, filesync.Mount(files[name]), wire.PushRequest{Destination: path.Join(dir, name)}, events); err != nil {
			return fmt.Errorf("sending %s: %w", name, err)
		}
	}
	return nil
}

// daemon is how the server should run. It has the node's environment, and of the user's only their name and the provider's identity.
func (c *Cluster) daemon(record *store.Cluster, identity provider.Identity, found wire.DaemonStatus) wire.Daemon {
	rules := c.Manager.Config.Server
	ref, _ := json.Marshal(record.Ref()) // plain structs always encode
	command := []string{
		path.Join(found.Dir, agentbin.KitProgram), "api", "start", "--foreground", "--port", strconv.Itoa(port), "--grace", "5s",
		"--controller-on", record.Offer.Provider,
		// Listing a cloud is what lets aloft use a machine's own identity there.
		"--config", "allowed_clouds=[" + record.Offer.Provider + "]",
		"--config", retention(Jobs, config.TaskLogsKey, rules.JobLogRetention),
		"--config", retention(Serve, config.TaskLogsKey, rules.ReplicaLogRetention),
		"--config", retention(Serve, config.ControllerLogsKey, rules.ServiceLogRetention),
	}
	if rules.MaxArtifactsMB > 0 {
		command = append(command, "--config", fmt.Sprint(config.MaxArtifactsKey, "=", rules.MaxArtifactsMB))
	}
	if record.Request.Autostop != nil {
		command = append(command, "--rest-when-idle")
	}
	return wire.Daemon{Command: command, Note: found.Daemon.Note, Env: identity.Vars.With(environ.Vars{
		"ALOFT_HOME": path.Join(found.Dir, "state"), "ALOFT_CACHE_DIR": path.Join(found.Dir, agentbin.KitCache),
		"SKYPILOT_USER": record.OwnerName, "SKYPILOT_USER_ID": record.OwnerID,
		TokenVar: cmp.Or(found.Daemon.Env[TokenVar], c.NewToken()), ClusterVar: string(ref),
	})}
}

// retention is the value of --config that has logs kept for a time, or for ever if that is negative.
func retention(kind Kind, key string, kept time.Duration) string {
	hours := -1
	if kept >= 0 {
		hours = int(kept.Hours())
	}
	return fmt.Sprintf("%s.controller.%s=%d", kind, key, hours)
}
