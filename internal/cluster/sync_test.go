package cluster

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// slowLogin is a cloud and a workdir. Its login lasts until the workdir is walked.
type slowLogin struct {
	*fakeCloud
	filesync.Source
	t      *testing.T
	walked chan struct{}
	dialed *atomic.Bool
}

type workdirOf struct {
	Files
	source filesync.Source
}

func (w workdirOf) Workdir(string) filesync.Source { return w.source }

func (s slowLogin) Walk(context.Context, event.Sink, func(filesync.Entry) error) error {
	close(s.walked)
	return nil
}

func (s slowLogin) Dial(context.Context, provider.Ref, provider.Node) (net.Conn, error) {
	select {
	case <-s.walked:
		s.dialed.Store(true)
	case <-time.After(10 * time.Second):
		s.t.Error("the walk waited for the login")
	}
	return nil, errors.New("there is no agent")
}

func TestTheWorkdirIsWalkedDuringTheLogin(t *testing.T) {
	l := Launch{Name: "dev", Task: &task.Task{NumNodes: 1, Resources: []task.Resources{{}}, Workdir: task.Workdir{Path: "work"}}}
	for name, use := range map[string]func(*Manager, *store.Cluster) error{
		"exec":       func(m *Manager, _ *store.Cluster) error { _, err := m.Exec(t.Context(), l, nil); return err },
		"a pool job": func(m *Manager, c *store.Cluster) error { _, err := m.JobFor(t.Context(), c, l, true); return err },
	} {
		cloud := slowLogin{fakeCloud: &fakeCloud{}, t: t, walked: make(chan struct{}), dialed: new(atomic.Bool)}
		m := newManager(t, cloud.fakeCloud)
		m.Providers, l.Files = []provider.Provider{cloud}, workdirOf{source: cloud}
		c := &store.Cluster{Name: "dev", ID: "1", Status: store.Up, Nodes: []provider.Node{{}}, Request: provider.Request{NumNodes: 1}}
		c.Offer.Provider = "fake"
		if err := m.Store.AddCluster(t.Context(), c, newKeys()); err != nil {
			t.Fatal(err)
		}
		err := use(m, c)
		if !cloud.dialed.Load() {
			t.Errorf("%s: %v", name, err)
		}
	}
}
