//go:build bench

package vmtest

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// RefusingPlaces is how many places refuse before one has a machine.
const RefusingPlaces = 20

// Delays is how long a cloud takes to answer. Create is that of a request for a machine, whether or not it is refused.
type Delays struct {
	Read, Change, Create time.Duration
	// IsRead, if set, replaces the test for a GET. It must leave the body readable.
	IsRead func(*http.Request) bool
}

// BenchFailover times a real launch of the default machine, until it would log in, against the refused creates alone.
// The caller has made the first RefusingPlaces of the price list refuse.
func (in *InProcess) BenchFailover(what string, delays Delays) {
	const limit = 1.25
	t, command := in.T, in.Command()
	in.delay = func(req *http.Request) time.Duration {
		switch {
		case in.Fake.IsCreate(req):
			return delays.Create
		case req.Method == http.MethodGet, delays.IsRead != nil && delays.IsRead(req):
			return delays.Read
		}
		return delays.Change
	}
	state, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()
	m := &cluster.Manager{
		Store: state, Connections: &cluster.Connections{}, Providers: []provider.Provider{command.Provider}, Config: command.settings,
		Caller: auth.Caller{ID: "me", Name: "tester"},
	}
	wanted := &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}
	choices, err := m.Choices(t.Context(), wanted, nil)
	if len(choices) != RefusingPlaces+1 {
		t.Fatalf("there are %d places: %v", len(choices), err)
	}

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	began, took := time.Now(), time.Duration(0)
	reached := context.CancelFunc(func() {
		if c, err := m.Get(ctx, "dev"); err == nil && c.Offer.Region == choices[RefusingPlaces].Offer.Region {
			took = time.Since(began)
		}
		interrupt()
	})
	_, err = m.Launch(context.WithValue(ctx, onLogin{}, reached), cluster.Launch{Name: "dev", Task: wanted, Choices: choices}, nil)
	if left := in.Fake.Leftovers(); took == 0 || len(left) > 0 {
		t.Fatalf("the launch left %q: %v", left, err)
	}
	baseline := RefusingPlaces * delays.Create
	ratio := took.Seconds() / baseline.Seconds()
	fmt.Printf("%-46s baseline %7.3f s   aloft %7.3f s   ratio %.2f (limit %.2f)\n", what, baseline.Seconds(), took.Seconds(), ratio, limit)
	if ratio > limit {
		t.Errorf("missed: %s", what)
	}
	time.Sleep(time.Minute) // for the timers of the interrupted launch
}
