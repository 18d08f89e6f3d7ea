// Package shipping sends the logs of a node's jobs to a store. It reads them from
// the disk, so no job ever waits for it, and moves a cursor once the store has answered.
package shipping

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	pollEvery    = time.Second
	longestPause = 30 * time.Second
	// testLineTimeout is all that a launch waits for the store.
	testLineTimeout = 3 * time.Second
	// FlushTimeout is all that a node about to go waits for it.
	FlushTimeout = 10 * time.Second
	// longestHold is how long an outage keeps an idle cluster from removing itself.
	longestHold = 10 * time.Minute
)

// Node is what a Shipper needs of its agent.
type Node struct {
	// Dir is the shipper's own folder.
	Dir           string
	Cluster, Name string
	// Authorities returns a file of the certificates to trust.
	Authorities func() (string, error)
	IsRunning   func(wire.ProcID) bool
	// Hold counts as work until release is called.
	Hold func() (release func())
}

// sink is one kind of store.
type sink interface {
	// send succeeds only if the store has taken every line.
	send(ctx context.Context, b batch) error
}

// Shipper is one node's.
type Shipper struct {
	node Node

	mu       sync.Mutex
	settings wire.Shipping
	sink     sink
	streams  map[wire.ProcID]stream
	failure  error
	// shipNow starts a round at once, and progressed ends each.
	shipNow, progressed wake.Signal
}

// Open resumes where an earlier agent left off.
func Open(node Node) *Shipper {
	s := &Shipper{node: node, streams: map[wire.ProcID]stream{}}
	s.settings, _ = atomicfile.ReadJSON[wire.Shipping](s.settingsFile()) // absent unless logs are shipped
	s.sink = s.connect(s.settings)
	cursors, _ := os.ReadDir(filepath.Join(node.Dir, "cursors"))
	for _, file := range cursors {
		if st, err := atomicfile.ReadJSON[stream](filepath.Join(node.Dir, "cursors", file.Name())); err == nil {
			s.streams[st.ID] = st
		}
	}
	return s
}

func (s *Shipper) settingsFile() string { return filepath.Join(s.node.Dir, "settings.json") }

func (s *Shipper) cursorFile(id wire.ProcID) string {
	return filepath.Join(s.node.Dir, "cursors", filepath.Base(id.String()))
}

func (s *Shipper) connect(settings wire.Shipping) sink {
	web := newClient(s.node.Authorities)
	switch {
	case settings.CloudWatch != nil:
		return newCloudWatch(web, settings.Endpoint, *settings.CloudWatch)
	case settings.CloudLogging != nil:
		return newCloudLogging(web, settings.Endpoint, *settings.CloudLogging)
	case settings.OTLP != nil:
		return otlp{web, settings.Endpoint, settings.OTLP.Headers}
	}
	return nil
}

// Configure replaces the store, and reports whether that changed anything.
func (s *Shipper) Configure(settings wire.Shipping) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(settings, s.settings) {
		return false, nil
	}
	cursors := filepath.Join(s.node.Dir, "cursors")
	if err := errors.Join(os.MkdirAll(cursors, 0o700), atomicfile.WriteJSON(s.settingsFile(), settings)); err != nil {
		return false, fmt.Errorf("saving where logs go: %w", err)
	}
	s.settings, s.sink, s.failure = settings, s.connect(settings), nil
	s.shipNow.Broadcast()
	return true, nil
}

// SendTestLine sends one line, to learn whether the store takes any.
func (s *Shipper) SendTestLine(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, testLineTimeout, fmt.Errorf("it did not answer within %s", testLineTimeout))
	defer cancel()
	s.mu.Lock()
	to, labels := s.sink, s.labelsLocked(nil)
	s.mu.Unlock()
	if to == nil {
		return nil
	}
	lines := []line{{text: "aloft: shipping the logs of " + s.node.Cluster}}
	return to.send(ctx, batch{name: s.node.Cluster + "/aloft", labels: labels, time: time.Now(), lines: lines})
}

func (s *Shipper) labelsLocked(more map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, s.settings.Labels)
	maps.Copy(labels, more)
	labels["cluster"], labels["node"] = s.node.Cluster, s.node.Name
	return labels
}

// Track ships the log of a script that has been started, if logs are shipped.
func (s *Shipper) Track(spec wire.ProcSpec, log string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.streams[spec.ID]; known || s.sink == nil {
		return
	}
	s.saveLocked(stream{ID: spec.ID, JobName: spec.JobName, Rank: spec.Rank, Log: log})
	s.shipNow.Broadcast()
}

func (s *Shipper) saveLocked(st stream) {
	s.streams[st.ID] = st
	_ = atomicfile.WriteJSON(s.cursorFile(st.ID), st) // on a full disk, a later agent repeats some lines
}

// Run ships until ctx ends. With no job running and nothing left to send, it does no work.
func (s *Shipper) Run(ctx context.Context) {
	release := func() {}
	for pause := pollEvery; ctx.Err() == nil; {
		shipNow := s.shipNow.Next()
		sent, err := s.round(ctx)
		s.mu.Lock()
		wasFailing, idle := s.failure != nil, len(s.streams) == 0 || s.sink == nil
		s.failure = err
		s.mu.Unlock()
		s.progressed.Broadcast()

		switch {
		case err == nil:
			release()
			pause = pollEvery
		case wasFailing:
			pause = min(2*pause, longestPause)
		default:
			slog.Error("shipping logs", "error", err)
			release()
			release = s.node.Hold()
			time.AfterFunc(longestHold, release)
		}
		var again <-chan time.Time
		if sent {
			continue
		} else if !idle {
			again = time.After(pause)
		}
		select {
		case <-shipNow:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// round sends one batch of each log, so that none holds the others up.
func (s *Shipper) round(ctx context.Context) (more bool, failure error) {
	s.mu.Lock()
	to, streams := s.sink, maps.Clone(s.streams)
	s.mu.Unlock()
	if to == nil {
		return false, nil
	}
	for id, st := range streams {
		ended := !s.node.IsRunning(id) // asked first, so that an end has no output after it
		b, next, full, err := st.read(ended)
		if errors.Is(err, fs.ErrNotExist) { // the job may have deleted it
			err = nil
		}
		if err == nil && len(b.lines) > 0 {
			s.mu.Lock()
			b.labels = s.labelsLocked(map[string]string{
				"job_id": strconv.Itoa(id.Job), "job_name": st.JobName, "step": id.Step, "rank": strconv.Itoa(st.Rank),
			})
			s.mu.Unlock()
			b.name = fmt.Sprintf("%s/%s/rank-%d", s.node.Cluster, id, st.Rank)
			err = to.send(ctx, b)
		}
		if err != nil {
			failure = err
			continue
		}
		s.mu.Lock()
		st.Offset = next
		if ended && !full {
			delete(s.streams, id)
			_ = os.Remove(s.cursorFile(id))
		} else if len(b.lines) > 0 {
			s.saveLocked(st)
		}
		s.mu.Unlock()
		more = more || full
	}
	return more, failure
}

// Flush returns once the store has all the whole lines that the logs hold now, or after FlushTimeout.
func (s *Shipper) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, FlushTimeout)
	defer cancel()
	s.mu.Lock()
	ends := map[wire.ProcID]int64{}
	for id, st := range s.streams {
		ends[id] = st.end(!s.node.IsRunning(id))
	}
	s.mu.Unlock()
	s.shipNow.Broadcast()
	for {
		progressed := s.progressed.Next()
		s.mu.Lock()
		left, failure := int64(0), s.failure
		for id, st := range s.streams {
			left += max(ends[id]-st.Offset, 0)
		}
		isOff := s.sink == nil
		s.mu.Unlock()
		if left == 0 || isOff {
			return nil
		}
		select {
		case <-progressed:
		case <-ctx.Done():
			if failure == nil {
				failure = fmt.Errorf("it did not take them within %s", FlushTimeout)
			}
			return fmt.Errorf("%d bytes of logs have not reached the store: %w", left, failure)
		}
	}
}
