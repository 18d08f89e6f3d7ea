package proc

import (
	"io"
	"testing"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestAnEchoThatNobodyReadsHoldsUpNoScript(t *testing.T) {
	const size = 4 << 20
	table := newTable(t, "")
	unread, echo := io.Pipe()
	defer unread.Close()
	table.EchoTo(t.Context(), echo)
	exit, log := run(t, table, wire.ProcSpec{ID: wire.ProcID{Job: 1, Step: wire.StepRun}, Script: "head -c 4194304 /dev/zero"})
	if exit != (wire.Exit{Usage: exit.Usage}) || len(log) != size {
		t.Fatalf("got %+v and %d bytes", exit, len(log))
	}
	late := make([]byte, size+1)
	if _, err := io.ReadFull(unread, late); err != nil || string(late) != log+"\n" {
		t.Errorf("a late reader did not get the whole log and the end of its line: %v", err)
	}
}
