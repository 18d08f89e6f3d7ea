package rclone

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
)

// askTimeout bounds a command that moves no data.
const askTimeout = time.Minute

// Program is an rclone that is ready to run.
type Program struct {
	Path string
	Env  environ.Vars
	// Proxy, if set, carries every connection of each run.
	Proxy Proxy
}

// Proxy starts an HTTP proxy. Stop ends it, and says why if it refused a connection.
type Proxy func(context.Context) (address string, stop func() error, err error)

// proxyFlag is used in place of HTTP_PROXY, which rclone would pass over for loopback addresses.
const proxyFlag = "--http-proxy="

// Entry is one line of rclone's log.
type Entry struct {
	Time    time.Time `json:"time"`
	Level   string    `json:"level"`
	Message string    `json:"msg"`
	Object  string    `json:"object"`
	Stats   *Stats    `json:"stats"`
}

// Stats is how far a transfer has come.
type Stats struct {
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"totalBytes"`
	Transfers  int   `json:"transfers"`
	Listed     int   `json:"listed"`
	// Checks counts the files that were at the destination already.
	Checks int `json:"checks"`
}

// ParseEntry reads a line of the log. One that is not JSON, such as a crash, counts as an error.
func ParseEntry(line []byte) (e Entry) {
	if json.Unmarshal(line, &e) != nil {
		return Entry{Level: "error", Message: string(bytes.TrimSpace(line))}
	}
	return e
}

// IsFailure reports whether the entry tells of something that went wrong.
func (e Entry) IsFailure() bool {
	return e.Stats == nil && e.Message != "" && (e.Level == "error" || e.Level == "critical" || strings.HasPrefix(e.Message, "Failed to"))
}

type invocation struct {
	remote Remote
	args   []string
	stdin  io.Reader
	events event.Sink
}

func (p Program) run(ctx context.Context, in invocation) ([]byte, Stats, error) {
	if p.Proxy == nil {
		return p.execute(ctx, in)
	}
	address, stop, err := p.Proxy(ctx)
	if err != nil {
		return nil, Stats{}, err
	}
	in.args = append([]string{proxyFlag + address}, in.args...)
	output, stats, err := p.execute(ctx, in)
	if refused := stop(); refused != nil && err != nil {
		err = fmt.Errorf("%s: %w", in.remote.URI, refused)
	}
	return output, stats, err
}

func (p Program) execute(ctx context.Context, in invocation) (output []byte, stats Stats, err error) {
	cmd := exec.CommandContext(ctx, p.Path, append([]string{"--config=" + os.DevNull, "--use-json-log", "--contimeout=10s"}, in.args...)...)
	var stdout bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stdout = append(p.Env.List(), in.remote.environment()...), in.stdin, &stdout
	// On SIGTERM it removes partial files, and calls off unfinished uploads.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, stats, fmt.Errorf("running rclone: %w", err)
	}
	var complaint string
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			break
		}
		if entry := ParseEntry(line); entry.Stats != nil {
			stats = *entry.Stats
			in.events.Transferred(stats.Bytes, stats.TotalBytes)
		} else if entry.IsFailure() {
			complaint = entry.Message
		}
	}
	err = cmd.Wait()
	if ctx.Err() != nil {
		return nil, stats, context.Cause(ctx)
	} else if err != nil {
		return nil, stats, in.remote.Explain(cmp.Or(complaint, "rclone: "+err.Error()))
	}
	return stdout.Bytes(), stats, nil
}

// ask runs a command that moves no data, and so gives up early.
func (p Program) ask(ctx context.Context, r Remote, stdin string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, fmt.Errorf("the store of %s did not answer within %s", r.URI, askTimeout))
	defer cancel()
	args = append(args, "--retries=1", "--low-level-retries=2", r.Arg())
	output, _, err := p.run(ctx, invocation{remote: r, args: args, stdin: strings.NewReader(stdin)})
	return output, err
}

// Probe checks that a remote can be read, in the same time whatever it holds, and reports whether it is one object.
func (p Program) Probe(ctx context.Context, r Remote) (isObject bool, err error) {
	if r.IsRoot() {
		_, err := p.ask(ctx, r.Below(".aloft-probe/"), "", "lsf")
		return false, err
	}
	var found struct{ IsDir bool }
	output, err := p.ask(ctx, r, "", "lsjson", "--stat")
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	return !found.IsDir, err
}

// Make makes a bucket.
func (p Program) Make(ctx context.Context, r Remote) error {
	_, err := p.ask(ctx, r.With("no_check_bucket", "false").With("no_check_container", "false"), "", "mkdir")
	return err
}

// Mark returns what a bucket's MarkFile holds, which is "" if it has none.
func (p Program) Mark(ctx context.Context, r Remote) (string, error) {
	text, err := p.ask(ctx, r.Below(MarkFile), "", "cat", "--head=100")
	return string(text), err
}

// SetMark writes a bucket's MarkFile.
func (p Program) SetMark(ctx context.Context, r Remote, mark string) error {
	_, err := p.ask(ctx, r.Below(MarkFile), mark, "rcat")
	return err
}

// Remove deletes a bucket if it is empty.
func (p Program) Remove(ctx context.Context, r Remote) error {
	_, err := p.ask(ctx, r, "", "rmdir")
	return err
}

// Purge deletes a bucket and all that it holds.
func (p Program) Purge(ctx context.Context, r Remote) error {
	args := []string{"purge", "--checkers=32", "--low-level-retries=4", r.Arg()}
	_, _, err := p.run(ctx, invocation{remote: r.WithMarkers(), args: args})
	if errors.Is(err, ErrMissing) {
		return nil
	}
	return err
}

func transferFlags() []string {
	return []string{"--transfers=16", "--checkers=32", "--low-level-retries=4", "--timeout=1m", "--stats=250ms", "--stats-log-level=NOTICE"}
}

// transfer runs a copy that skips only the files whose checksum and time are both as they should be. rclone compares one
// or the other, and goes by size alone for an object that has no checksum, so a destination that had files takes two runs.
func (p Program) transfer(ctx context.Context, r Remote, args []string, stdin string, events event.Sink) (Stats, error) {
	run := func(args []string) (Stats, error) {
		_, stats, err := p.run(ctx, invocation{remote: r, args: args, stdin: strings.NewReader(stdin), events: events})
		return stats, err
	}
	stats, err := run(append(slices.Clip(args), "--checksum"))
	if err != nil || stats.Checks == 0 && stats.Transfers > 0 {
		return stats, err
	}
	byTime, err := run(args)
	stats.Transfers += byTime.Transfers
	return stats, err
}

// Existing is what the caller knows about the files that a download's destination holds already.
type Existing struct {
	// Foreign means that they came from another remote.
	Foreign bool
	// Changed names those that were written after they came. A single file is ".".
	Changed []string
	// Settled means that the others came from this remote, and that no later object can have the time of one.
	Settled bool
}

// Download copies what has changed of a remote to a path.
func (p Program) Download(ctx context.Context, r Remote, isObject bool, path string, existing Existing, events event.Sink) (err error) {
	if r.Files != nil {
		return p.downloadListed(ctx, r, path, existing, events)
	}
	// Listings carry the server's times, so that no object has to be asked for its own.
	args := append([]string{"copyto", r.Arg(), path, "--use-server-modtime"}, transferFlags()...)
	if isObject {
		args = append(args, "--inplace") // in a pod the file is a mount, which cannot be renamed over
	}
	isUnlistable := func(name string) bool { return name == "." || strings.Contains(name, "\n") }
	replaceAll := existing.Foreign || slices.ContainsFunc(existing.Changed, isUnlistable)
	if len(existing.Changed) > 0 && !replaceAll && !isObject {
		again := slices.Concat([]string{"copy"}, args[1:], []string{"--ignore-times", "--files-from-raw=-"})
		names := slices.DeleteFunc(slices.Clone(existing.Changed), func(name string) bool { return filepath.Base(name) == MarkFile })
		if _, _, err := p.run(ctx, invocation{remote: r, args: again, stdin: strings.NewReader(strings.Join(names, "\n") + "\n")}); err != nil {
			return err
		}
	}
	args = append(args, r.Filter()...)
	if replaceAll {
		args = append(args, "--ignore-times")
	}
	var stats Stats
	if replaceAll || existing.Settled {
		_, stats, err = p.run(ctx, invocation{remote: r, args: args, events: events})
	} else {
		stats, err = p.transfer(ctx, r, args, "", events)
	}
	if err == nil && !isObject && !r.IsRoot() && stats.Listed+stats.Transfers == 0 {
		return fmt.Errorf("there is nothing at %s; check the path", r.URI)
	}
	return err
}

// Upload copies those of the named files under a folder that have changed, or with no names the one file at the path.
func (p Program) Upload(ctx context.Context, path string, names []string, r Remote, events event.Sink) (Stats, error) {
	args := []string{"copyto", path, r.Arg()}
	if names != nil {
		args = []string{"copy", path, r.Arg(), "--files-from-raw=-", "--skip-links"}
	}
	return p.transfer(ctx, r, append(args, transferFlags()...), strings.Join(names, "\n")+"\n", events)
}
