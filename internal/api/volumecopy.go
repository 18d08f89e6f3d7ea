package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// A copy reaches a volume through a helper: a cluster of one small node that has the volume mounted. Three things remove a helper:
// the operation that made it, once its caller has left; its own idle timer, if that operation's process has died; and removeIdleHelpers.
const (
	openVolumeOperation = "volumes/open"
	helperOwner         = "`aloft volumes cp`"
	helperMount         = "/volume"
	helperTask          = "resources: {%s, autostop: {idle_minutes: 1, down: true, wait_for: none}}\n" +
		"volumes: {" + helperMount + ": %q}\n"
	// helperWait bounds the wait for another copy of a volume that only one node can mount.
	helperWait = time.Hour
	// helperRemoval bounds the removal of a helper.
	helperRemoval = 5 * time.Minute
)

// OpenVolumeRequest names a volume.
type OpenVolumeRequest struct {
	Name string `json:"name"`
}

func (r OpenVolumeRequest) subject() string { return r.Name }

// OpenedVolume says where a volume is mounted.
type OpenedVolume struct {
	Host string `json:"host"`
	Path string `json:"path"`
	// Helper means that the host is a cluster that was made for the caller.
	Helper bool `json:"helper,omitempty"`
}

// Resolve returns where on the host a path of the volume is. It keeps the ending that says "into this folder" or "its contents".
func (v OpenedVolume) Resolve(inVolume string) string {
	clean := path.Clean("/" + inVolume)
	switch {
	case clean == "/", strings.HasSuffix(inVolume, "/."):
		return path.Join(v.Path, clean) + "/."
	case strings.HasSuffix(inVolume, "/"):
		return v.Path + clean + "/"
	}
	return v.Path + clean
}

// OpenVolume writes an OpenedVolume as a line of JSON, and then waits until its caller leaves. Nothing that it has made outlasts it.
func (s *Service) OpenVolume(ctx context.Context, call Call, req OpenVolumeRequest, w io.Writer, events event.Sink) (None, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	volume, err := m.Volume(ctx, req.Name)
	if err != nil {
		return None{}, err
	}
	_ = s.Accounts.Audit(ctx, call, store.AuditEntry{Action: openVolumeOperation, Targets: req.Name}, nil) // entering the node is audited too
	announce := func(ctx context.Context, opened OpenedVolume) error {
		if err := json.NewEncoder(w).Encode(opened); err != nil {
			return err
		}
		<-ctx.Done()
		return context.Cause(ctx)
	}
	if volume.HostPath != "" {
		events.Warnf("%s is a folder on each machine, and this copy reaches one machine's. Others see it only if they share it.", req.Name)
	}
	suffix := rand.Text()
	if volume.AccessMode.IsExclusive() {
		if opened, found := mountedByCaller(ctx, m, call, req.Name); found {
			events.Notef("Only one node can mount %s, so the copy goes through %s, which has it.", req.Name, opened.Host)
			return None{}, announce(ctx, opened)
		}
		suffix = hash(req.Name) // copies take turns, by the lease on this name
	}
	name := strings.ToLower(fmt.Sprintf("cp-%.16s-%.6s", req.Name, suffix))
	return None{}, withHelperLease(ctx, m.Store, name, events, func(ctx context.Context) error {
		if err := removeHelper(ctx, m, name); err != nil { // a process that died has left it
			return err
		}
		defer func() { _ = removeHelper(context.WithoutCancel(ctx), m, name) }() // nobody is left to tell, and it has two more chances
		release, err := s.launchHelper(ctx, call, name, volume.VolumeSpec, events)
		if err != nil {
			return err
		}
		defer release()
		return announce(ctx, OpenedVolume{Host: name, Path: helperMount, Helper: true})
	})
}

// mountedByCaller finds a running cluster of the caller's own that has the whole of a volume.
func mountedByCaller(ctx context.Context, m *cluster.Manager, call Call, volume string) (OpenedVolume, bool) {
	clusters, _ := m.Store.Clusters(ctx) // without them, the helper's launch says who has the volume
	for _, c := range clusters {
		if c.Status != store.Up || c.OwnerID != call.Caller.ID || c.ManagedBy == helperOwner || call.MayUseCluster(c) != nil {
			continue
		}
		for _, a := range c.Request.Volumes {
			if a.Volume.Name != volume || a.SubPath != "" || !path.IsAbs(a.Path) {
				continue
			}
			if _, err := m.Head(ctx, c); err == nil { // its record may have outlasted it
				return OpenedVolume{Host: c.Name, Path: path.Clean(a.Path)}, true
			}
		}
	}
	return OpenedVolume{}, false
}

func helperLease(name string) string { return "helper/" + name }

func withHelperLease(ctx context.Context, state *store.Store, name string, events event.Sink, work func(context.Context) error) error {
	const pause, toldAt = 200 * time.Millisecond, 10
	return retry.Policy{Pause: pause, Limit: helperWait}.Do(ctx, func(attempt int) error {
		if attempt == toldAt {
			events.Notef("Waiting for another copy to finish, as only one node can mount the volume.")
		}
		err := state.WithLease(ctx, helperLease(name), "volumes cp", work)
		return retry.If(is[*store.HeldError](err), err)
	})
}

// launchHelper returns once the helper is up. It then stays until release is called, or this process dies.
func (s *Service) launchHelper(
	ctx context.Context, call Call, name string, volume task.VolumeSpec, events event.Sink,
) (release func(), _ error) {
	size := "cpus: 0.5, memory: 1"
	for _, p := range s.Admitter.Providers {
		if slices.Contains(p.VolumeTypes, volume.Type) {
			size = cmp.Or(p.SmallestNode, size)
		}
	}
	req := admission.Request{Cluster: name, Source: task.Secret(fmt.Sprintf(helperTask, size, volume.Name))}
	m, err := s.Admitter.Admit(ctx, call, &req, nil, admission.Action{Name: "launch"})
	if err != nil {
		return nil, err
	}
	l := req.ToLaunch(nil)
	l.ManagedBy = helperOwner
	err = events.Step("Mounting "+volume.Name, func() error {
		_, err := m.Launch(ctx, l, func(e event.Event) {
			if e.Kind == event.Progress || e.Kind == event.Warning {
				events.Send(e)
			}
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	record, err := m.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	return m.Hold(ctx, record), nil
}

// removeHelper removes a helper, whoever it was made for. The caller holds its lease.
func removeHelper(ctx context.Context, m *cluster.Manager, name string) error {
	ctx, cancel := context.WithTimeout(ctx, helperRemoval)
	defer cancel()
	if record, err := m.Store.Cluster(ctx, name); errors.Is(err, store.ErrNotFound) || err == nil && record.ManagedBy != helperOwner {
		return nil
	}
	unguarded := *m
	unguarded.Guard = nil
	return unguarded.Down(ctx, name, cluster.Down{}, nil)
}

// removeIdleHelpers removes the helpers of the caller's workspace that no live operation has.
func removeIdleHelpers(ctx context.Context, m *cluster.Manager, events event.Sink) {
	records, _ := m.Store.ClustersManagedBy(ctx, helperOwner) // the operation itself reports a broken store
	for _, c := range records {
		if c.Workspace != m.Config.ActiveWorkspace() {
			continue
		}
		err := m.Store.WithLease(ctx, helperLease(c.Name), "cleanup", func(ctx context.Context) error { return removeHelper(ctx, m, c.Name) })
		if err != nil && !is[*store.HeldError](err) {
			events.Warnf("An interrupted copy has left the cluster %s, which could not be removed: %v", c.Name, err)
		}
	}
}

// WithVolume calls use while a volume is mounted on a node, and returns once a helper that was made for that is gone.
// The client should be a server's, which removes the helper at once even if this process is killed.
func (c *Client) WithVolume(ctx context.Context, call Call, name string, events event.Sink, use func(OpenedVolume) error) error {
	// An interrupt ends the launch, but once the helper is up it must be removed in good order.
	opening, leave := context.WithCancel(context.WithoutCancel(ctx))
	var operation sync.WaitGroup
	defer operation.Wait()
	defer leave()
	spare := context.AfterFunc(ctx, leave)
	announced, w := io.Pipe()
	defer announced.Close()
	operation.Go(func() {
		_, err := c.OpenVolume(opening, call, OpenVolumeRequest{Name: name}, w, events)
		w.CloseWithError(err)
	})
	var opened OpenedVolume
	err := json.NewDecoder(announced).Decode(&opened)
	if !spare() {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	err = use(opened)
	if opened.Helper {
		removing, cancel := context.WithTimeout(opening, helperRemoval)
		defer cancel()
		_, failure := c.Down(removing, call, DownRequest{OnClusters: OnClusters{Clusters: []string{opened.Host}}}, nil)
		if failure != nil && !errcode.Is(failure, errcode.NotFound) && !errcode.Is(failure, errcode.Forbidden) {
			events.Warnf("The helper %s is still there, and removes itself within a minute: %v", opened.Host, failure)
		}
	}
	return err
}
