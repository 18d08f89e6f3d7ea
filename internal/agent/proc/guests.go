package proc

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/wire"
)

// A guest is a process that a job started on this node over ssh, as mpirun and
// pdsh do. It has no shim above it, so it is known by a variable that it inherits.

// GuestMark returns the NAME=VALUE for the environment of a guest of a step, as ProcID.String names it.
func (t *Table) GuestMark(step string) string {
	// The folder tells apart the nodes of one machine.
	return fmt.Sprintf("ALOFT_GUEST_OF=%.6x/%s", sha256.Sum256([]byte(t.dir)), step)
}

// EndGuests ends the guests of a step, and returns when they are gone.
func (t *Table) EndGuests(_ context.Context, req wire.StopProcRequest) error {
	endMarked(t.GuestMark(req.ID.String())+"\x00", req.Grace)
	return nil
}

func endMarked(mark string, grace time.Duration) {
	members := func() []proctree.Info { return proctree.Marked(mark) }
	if len(members()) > 0 {
		new(family).end(grace, members, nil)
	}
}
