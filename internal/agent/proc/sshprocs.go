package proc

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/wire"
)

// A job can start processes on this node over ssh, as mpirun and pdsh do.
// Such a process has no shim above it, so it is found by a variable that it inherits.

// SSHProcMark returns the NAME=VALUE that marks the processes which a step starts over ssh. Step is a ProcID as text.
func (t *Table) SSHProcMark(step string) string {
	// The folder tells apart the nodes of one machine.
	return fmt.Sprintf("ALOFT_GUEST_OF=%.6x/%s", sha256.Sum256([]byte(t.dir)), step)
}

// StopSSHProcs ends the processes that a step started over ssh, and returns when they are gone.
func (t *Table) StopSSHProcs(_ context.Context, req wire.StopProcRequest) error {
	endMarked(t.SSHProcMark(req.ID.String())+"\x00", req.Grace)
	return nil
}

func endMarked(mark string, grace time.Duration) {
	members := func() []proctree.Info { return proctree.Marked(mark) }
	if len(members()) > 0 {
		new(processTree).end(grace, members, nil)
	}
}
