package sshd

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/wake"
)

// An editor asks ssh for no terminal. It starts a server on the node, which opens terminals of its own.

// terminalScanEvery is how often a session without a terminal looks for those of an editor's server.
const terminalScanEvery = 2 * time.Second

// sessionMark is the NAME=VALUE that every session without a terminal hands down.
// It is the node's and not the session's, because an editor that reconnects finds its server still running.
func (s *Server) sessionMark() string { return "ALOFT_SSH_NODE=" + s.ScratchDir }

// countEditor has a session without a terminal count as one while an editor may be using it, until stop is called.
func (s *session) countEditor(ctx context.Context, command string) (stop func()) {
	if isBareShell(command) { // VS Code keeps one open for as long as it is connected
		return s.OpenTerminal("")
	}
	ctx, stop = context.WithCancel(ctx)
	awaitTerminals := func(open bool) bool {
		for wake.After(ctx, terminalScanEvery) == nil {
			if proctree.AnyMarkedOnTerminal(s.sessionMark()+"\x00") == open {
				return true
			}
		}
		return false
	}
	go func() {
		for awaitTerminals(true) {
			closed := s.OpenTerminal("")
			awaitTerminals(false)
			closed()
		}
	}()
	return stop
}

// isBareShell reports whether a command is a shell that takes its commands from the client.
func isBareShell(command string) bool {
	words := strings.Fields(command)
	return len(words) == 0 || slices.Contains([]string{"sh", "bash"}, path.Base(words[0])) &&
		!slices.ContainsFunc(words[1:], func(word string) bool { return !strings.HasPrefix(word, "-") })
}
