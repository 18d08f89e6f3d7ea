package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestADaemonIsKeptRunning(t *testing.T) {
	var occupied atomic.Int32
	r := &Runner{Dir: filepath.Join(t.TempDir(), "resident"), Env: environ.Vars{"PATH": os.Getenv("PATH")}, MarkBusy: func() func() {
		occupied.Add(1)
		return func() { occupied.Add(-1) }
	}}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() { defer close(ended); r.Run(ctx) }()
	defer func() { cancel(); r.Stop(t.Context()); <-ended }()

	set := func(word, script string) {
		t.Helper()
		spec := wire.Daemon{Command: []string{"sh", "-c", "echo $WORD; " + script}, Env: map[string]string{"WORD": word}}
		if _, err := r.Set(ctx, spec); err != nil {
			t.Fatal(err)
		}
	}
	await := func(starts string, busy int32) {
		t.Helper()
		testenv.Eventually(t, time.Minute, func() error {
			found, err := r.Find(ctx, wire.None{})
			if got := strings.Join(strings.Fields(found.LogTail), " "); got != starts || occupied.Load() != busy {
				err = errors.Join(err, fmt.Errorf("it has started as %q and occupies the node %d times, want %q and %d",
					got, occupied.Load(), starts, busy))
			}
			return err
		})
	}

	const failOnce = "[ -e failed ] && exec sleep 600; : >failed; exit 1"
	set("a", failOnce)
	await("a a", 1)
	before := r.process()
	set("a", failOnce)
	if !before.Alive() {
		t.Error("setting the same daemon again ended it")
	}

	rest := fmt.Sprint("exit ", wire.DaemonIdleExit)
	set("b", rest)
	if before.Alive() {
		t.Error("the daemon that was replaced still runs")
	}
	await("a a b", 0)
	set("b", rest)
	await("a a b b", 0)
}

func TestNothingStartsAfterTheLastStop(t *testing.T) {
	r := &Runner{Dir: t.TempDir()}
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := r.Set(ctx, wire.Daemon{Command: []string{"true"}}); err != nil {
		t.Fatal(err)
	}
	cancel()
	r.Stop(t.Context())
	if _, err := r.start(ctx); !errors.Is(err, context.Canceled) || r.process().PID != 0 {
		t.Errorf("process %d started: %v", r.process().PID, err)
	}
}

func TestALongLogIsSetAsideUnderItsWriter(t *testing.T) {
	r := &Runner{Dir: t.TempDir()}
	log, err := os.OpenFile(r.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	synctest.Test(t, func(t *testing.T) {
		go r.keepLogShort(t.Context())
		for _, text := range []string{strings.Repeat("x", maxLogBytes), "!", "and more"} {
			if _, err := log.WriteString(text); err != nil {
				t.Fatal(err)
			}
			time.Sleep(trimEvery + time.Second)
		}
	})
	if old, err := os.ReadFile(r.logFile() + ".old"); len(old) != maxLogBytes+1 || r.logTail() != "and more" {
		t.Errorf("%d bytes were set aside (%v), and the log ends with %.20q", len(old), err, r.logTail())
	}
}
