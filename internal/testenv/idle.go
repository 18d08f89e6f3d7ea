package testenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/wire"
)

// shortIdle is long enough for a controller on a busy machine to renew its hold.
const shortIdle = 5 * time.Second

// Shell prepares a script to run where a node's files are.
type Shell func(script string) *exec.Cmd

// ShortenIdleTimer cuts a head's idle time to a few seconds, so that a test need not wait a minute, and returns what that time was.
// It speaks to the agent with the node's own key. So aloft needs no switch for tests, and the agent keeps running, with its holds.
func ShortenIdleTimer(ctx context.Context, shell Shell, nodeDir string) (was time.Duration, err error) {
	read := func(name string, into any) error {
		text, err := shell("cat " + shellquote.Word(filepath.Join(nodeDir, name))).Output()
		return errors.Join(err, json.Unmarshal(text, into))
	}
	var boot wire.Boot
	if err := read("identity.json", &boot); err != nil {
		return 0, fmt.Errorf("reading the keys in %s: %w", nodeDir, err)
	}
	near, far := net.Pipe()
	relay := shell(fmt.Sprintf("exec %s/aloft-agent relay %[1]s", shellquote.Word(nodeDir)))
	relay.Stdin, relay.Stdout = far, far
	if err := relay.Start(); err != nil {
		return 0, err
	}
	defer func() { _, _ = near.Close(), relay.Wait() }()
	head, err := wire.Connect(ctx, near, boot.Keys.Peer, boot.Keys.Host.Public())
	if err != nil {
		return 0, fmt.Errorf("connecting to the agent in %s: %w", nodeDir, err)
	}
	health, err := wire.Hello.Call(ctx, head, wire.HelloRequest{})
	if err != nil {
		return 0, err
	} else if health.Policy.Autodown == nil {
		return 0, fmt.Errorf("the node in %s has no idle timer", nodeDir)
	}

	// Only the file has the recipes and the report. A node that was never armed has no file, and needs neither.
	saved := struct{ Policy wire.Policy }{health.Policy}
	_ = read("lifecycle.json", &saved)
	timer := saved.Policy.Autodown
	was, timer.Idle = timer.Idle, shortIdle
	for i := range timer.Recipes {
		timer.Recipes[i].Proof = nil // the node made it when it was armed
	}
	_, err = wire.SetPolicy.Call(ctx, head, saved.Policy)
	return was, err
}

// ShortenIdleMinute is ShortenIdleTimers for timers of one minute.
func (u *User) ShortenIdleMinute(pattern string) {
	u.t.Helper()
	u.ShortenIdleTimers(pattern, time.Minute)
}

// ShortenIdleTimers is ShortenIdleTimer for the user's local clusters whose names match a pattern. Each must have that idle time.
func (u *User) ShortenIdleTimers(pattern string, idle time.Duration) {
	u.t.Helper()
	heads, _ := filepath.Glob(filepath.Join(u.Vars.StateDir(), "local", pattern+"-*", "head"))
	for _, head := range heads {
		was, err := ShortenIdleTimer(u.t.Context(), func(script string) *exec.Cmd { return u.Program("sh", "-c", script) }, head)
		if err == nil && was != idle {
			u.t.Errorf("the idle time in %s was %s, want %s", head, was, idle)
		} else if err != nil {
			u.t.Logf("unless its idle time has passed, this is a fault: %v", err)
			Eventually(u.t, 30*time.Second, func() error {
				if _, absent := os.Stat(head); absent == nil {
					return err
				}
				return nil
			})
		}
	}
}
