package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// hookGrace is the time between SIGTERM and SIGKILL for a hook that runs too long.
const hookGrace = 2 * time.Second

func hookLog(event wire.HookEvent) string {
	return filepath.Join(".sky", "hooks", filepath.Base(string(event))+".log")
}

// runHooksForClient prepares for a down or stop that the user asked for. It changes
// nothing lasting, as that may yet fail or be interrupted.
func (m *Manager) runHooksForClient(ctx context.Context, event wire.HookEvent) (wire.None, error) {
	if event != wire.HookDown && event != wire.HookStop {
		return wire.None{}, fmt.Errorf("the hooks of %q cannot be run on request", event)
	}
	if m.node.Identity.Index == 0 {
		m.runLastHooks(ctx, event)
	}
	if ctx.Err() != nil {
		return wire.None{}, context.Cause(ctx)
	}
	m.mu.Lock()
	m.downRequested = time.Now()
	m.mu.Unlock()
	_ = tellWorkers(ctx, m.node.Workers, wire.RunHooks, event) // at worst, one runs its preemption hooks
	return wire.None{}, nil
}

// runLastHooks runs the down or stop hooks, or joins a run that is under way. They go on if the caller leaves.
func (m *Manager) runLastHooks(ctx context.Context, event wire.HookEvent) {
	m.mu.Lock()
	if m.state.HooksDone {
		m.mu.Unlock()
		return
	}
	if m.lastHooks == nil {
		m.lastHooks = make(chan struct{})
		go func() {
			m.runHooks(context.WithoutCancel(ctx), event)
			_ = m.update(func() { // at worst, a new agent runs them again
				close(m.lastHooks)
				m.lastHooks, m.state.HooksDone = nil, m.state.Ending != nil
			})
		}()
	}
	ended := m.lastHooks
	m.mu.Unlock()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}

// runHooks runs an event's hooks in order. No failure of theirs blocks the event.
func (m *Manager) runHooks(ctx context.Context, event wire.HookEvent) {
	m.mu.Lock()
	hooks := m.state.Policy.Hooks
	m.mu.Unlock()
	for i, hook := range hooks {
		if !slices.Contains(hook.Events, event) {
			continue
		}
		if err := m.runHook(ctx, event, hook); err != nil {
			m.appendToHookLog(event, fmt.Sprintf("aloft: hook %d %v\n", i+1, err))
		}
	}
}

func (m *Manager) runHook(ctx context.Context, event wire.HookEvent, hook wire.Hook) error {
	id := wire.ProcID{Step: fmt.Sprintf("hook-%s-%d", event, time.Now().UnixNano())}
	spec := wire.ProcSpec{ID: id, Script: hook.Run, Log: hookLog(event), Env: map[string]string{"SKYPILOT_HOOK_EVENT": string(event)}}
	if _, err := m.node.Procs.Start(ctx, spec); err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	overdue := time.AfterFunc(hook.Timeout, func() {
		_ = m.node.Procs.Stop(context.WithoutCancel(ctx), wire.StopProcRequest{ID: id, Grace: hookGrace})
	})
	exit, err := m.node.Procs.Follow(ctx, wire.FollowProcRequest{ID: id}, io.Discard)
	if err != nil {
		return fmt.Errorf("was not waited for: %w", err)
	}
	overdue.Stop()
	switch {
	case exit.Stopped:
		return fmt.Errorf("was stopped at its timeout of %s", hook.Timeout)
	case exit.Code != 0:
		return fmt.Errorf("exited with code %d", exit.Code)
	}
	return nil
}

func (m *Manager) appendToHookLog(event wire.HookEvent, line string) {
	file, err := os.OpenFile(filepath.Join(m.node.Home, hookLog(event)), os.O_WRONLY|os.O_APPEND, 0)
	if err == nil {
		_, err = file.WriteString(line)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		slog.Error("writing a hook's log", "line", line, "error", err)
	}
}

// hookLog sends the log of an event's hooks, or for "" that of the event that was last.
func (m *Manager) hookLog(_ context.Context, event wire.HookEvent, w io.ReadWriter) (wire.None, error) {
	if event == "" {
		var latest time.Time
		for _, candidate := range []wire.HookEvent{wire.HookStop, wire.HookPreemption, wire.HookDown} {
			if info, err := os.Stat(filepath.Join(m.node.Home, hookLog(candidate))); err == nil && info.ModTime().After(latest) {
				event, latest = candidate, info.ModTime()
			}
		}
	}
	file, err := os.Open(filepath.Join(m.node.Home, hookLog(event)))
	if errors.Is(err, fs.ErrNotExist) {
		return wire.None{}, errors.New("no such hook has run on this cluster")
	} else if err != nil {
		return wire.None{}, fmt.Errorf("reading the hook's log: %w", err)
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return wire.None{}, err
}
