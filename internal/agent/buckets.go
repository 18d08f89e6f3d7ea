package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// attachBucket has every node fetch or mount a bucket for itself, all at once.
func (n *node) attachBucket(ctx context.Context, bucket wire.Bucket, stream io.ReadWriter) (wire.None, error) {
	defer n.lifecycle.MarkBusy()()
	var failures []error
	var workers sync.WaitGroup
	workers.Go(func() {
		failures = n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
			_, err := wire.AttachBucket.Stream(ctx, conn, bucket, wire.CopyTo(io.Discard))
			return err
		})
	})
	err := n.attachHere(ctx, bucket, reportTo(stream))
	workers.Wait()
	if err == nil {
		err = errors.Join(failures...) // they would only repeat the head's
	}
	return wire.None{}, err
}

// reportTo sends events to a caller. A caller that has left ends the call's context, so errors need no handling here.
func reportTo(stream io.Writer) event.Sink {
	reports := json.NewEncoder(stream)
	return func(e event.Event) { _ = reports.Encode(e) }
}

// flushMounts waits for the uploads of this node and its workers. A worker that does not answer cannot be helped, and holds nothing up.
func (n *node) flushMounts(ctx context.Context, events event.Sink) error {
	if len(n.mounts.Buckets()) == 0 {
		return nil
	}
	var failures []error
	var workers sync.WaitGroup
	workers.Go(func() {
		failures = n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
			_, err := wire.FlushMounts.Stream(ctx, conn, wire.None{}, wire.CopyTo(io.Discard))
			return err
		})
	})
	own := mounts.FlushAll(ctx, n.dir, func(line string) { events.Notef("%s", line) })
	workers.Wait()
	failures = slices.DeleteFunc(failures, func(err error) bool { return !wire.HasCode(err, wire.Unsent) })
	if err := errors.Join(own, errors.Join(failures...)); err != nil {
		return wire.Errorf(wire.Unsent, "%v", err)
	}
	return nil
}

// ensureMounts brings back the node's own mounts, and makes those of the head's that it lacks, as a new worker does.
func (n *node) ensureMounts(ctx context.Context, heads []wire.Bucket) error {
	if err := n.mounts.Restore(ctx); err != nil {
		return err
	}
	for _, bucket := range heads {
		if n.mounts.Has(n.login.Resolve(bucket.Destination)) {
			continue
		}
		if err := n.attachHere(ctx, bucket, nil); err != nil {
			return fmt.Errorf("mounting %s at %s, as on the head: %w", bucket.Remote.URI, bucket.Destination, err)
		}
	}
	return nil
}

func (n *node) attachHere(ctx context.Context, bucket wire.Bucket, events event.Sink) error {
	if err := n.copyOrMount(ctx, bucket, events); err != nil {
		return err
	}
	return n.staged.Add(stagedFiles(bucket.Destination))
}

func (n *node) copyOrMount(ctx context.Context, bucket wire.Bucket, events event.Sink) error {
	path := n.login.Resolve(bucket.Destination)
	if _, err := n.destination(wire.PushRequest{Destination: filepath.Dir(path)}); err != nil {
		return err
	}
	program, err := n.rclone(ctx, events)
	if err != nil {
		return err
	}
	var isObject bool
	if bucket.Remote.Files != nil {
		isObject = bucket.Remote.Path != ""
	} else if bucket.Mode != wire.Copy || !bucket.Remote.IsRoot() || bucket.Remote.IsAmbient() {
		isObject, err = program.Probe(ctx, bucket.Remote) // otherwise the copy finds all that this would
	}
	if err != nil && bucket.Granted {
		return wire.Errorf(wire.NotYetGranted, "%v", err)
	} else if err != nil && bucket.Remote.IsAmbient() {
		failure := fmt.Errorf("the node was sent no key, and its own identity did not do: %w", err)
		bucket.Remote = bucket.Remote.As(nil) // a public bucket needs neither
		if isObject, err = program.Probe(ctx, bucket.Remote); err != nil {
			return failure
		}
	}
	switch {
	case err != nil:
		return err
	case bucket.Mode == wire.Copy:
		if err := n.mounts.Release(ctx, path); err != nil {
			return err
		}
		if _, err := n.destination(wire.PushRequest{Destination: path}); err != nil {
			return err
		}
		return n.copyBucket(ctx, program, bucket.Remote, isObject, path, events)
	case isObject:
		return fmt.Errorf("%s is one object, which cannot be mounted; set mode: COPY", bucket.Remote.URI)
	}
	// Whoever deletes aloft's folder on a machine of their own must not empty a bucket with it.
	inHome, _ := filepath.Rel(n.login.Home, path)
	return n.mounts.Mount(ctx, program, bucket, path, n.identity.Home != "" && filepath.IsLocal(inHome), events)
}

func (n *node) rclone(ctx context.Context, events event.Sink) (rclone.Program, error) {
	n.finding.Lock()
	defer n.finding.Unlock()
	if n.foundRclone.Path == "" {
		program, err := rclone.Find(ctx, n.login.Env, n.login.Tools().Installer(), events)
		if err != nil {
			return program, err
		}
		n.foundRclone = program
	}
	return n.foundRclone, nil
}
