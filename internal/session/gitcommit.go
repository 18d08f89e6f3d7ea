package session

import (
	"context"
	"os/exec"
	"strings"
	"time"
)

// LookUpCommit starts asking git which commit a workdir is at. The returned
// function gives the answer, which is empty outside a repository.
func LookUpCommit(ctx context.Context, workdir string) func() string {
	if workdir == "" {
		return func() string { return "" }
	}
	answer := make(chan string, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		out, _ := exec.CommandContext(ctx, "git", "-C", workdir, "rev-parse", "--verify", "--quiet", "HEAD").Output()
		answer <- strings.TrimSpace(string(out))
	}()
	return func() string { return <-answer }
}
