package hardware

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAProbeDoesNotWaitForAToolThatOutlivesItsEnd(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	// The child keeps the output open until the test closes the pipe.
	if err := os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte("#!/bin/sh\n/bin/cat "+pipe+" &\nwait\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		end, _ := os.OpenFile(pipe, os.O_WRONLY, 0) // it returns once the child runs
		cancel()
		<-t.Context().Done()
		_ = end.Close()
	}()
	if machine := Probe(ctx); !strings.Contains(machine.GPUProblem, "hangs") || machine.CPUs == 0 {
		t.Errorf("got %+v", machine)
	}
}
