package rclone

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
)

// downloadListed is Download for a remote that has Files. Those never change, so a file that is there already goes by its size.
func (p Program) downloadListed(ctx context.Context, r Remote, path string, existing Existing, events event.Sink) error {
	fetch := func(names []string, flag string) error {
		args := []string{"copy", r.Arg(), path, "--files-from-raw=-", "--no-traverse"}
		if r.Path != "" {
			args = []string{"copyto", r.Arg(), path, "--inplace"}
		}
		args, list := slices.Concat(args, []string{flag}, transferFlags()), strings.NewReader(strings.Join(names, "\n")+"\n")
		_, _, err := p.run(ctx, invocation{remote: r, args: args, stdin: list, events: events})
		return err
	}
	if i := slices.IndexFunc(r.Files, func(name string) bool { return !filepath.IsLocal(name) || strings.Contains(name, "\n") }); i >= 0 {
		return fmt.Errorf("%s has a file that cannot be copied, %q; name a folder without it", r.URI, r.Files[i])
	}
	listed := slices.Sorted(slices.Values(r.Files))
	stale := slices.DeleteFunc(slices.Clone(existing.Changed), func(name string) bool {
		_, found := slices.BinarySearch(listed, name)
		return !found && name != "."
	})
	var err error
	if existing.Foreign {
		err = fetch(r.Files, "--ignore-times")
	} else if len(stale) > 0 {
		err = fetch(stale, "--ignore-times")
	}
	if err == nil && !existing.Foreign {
		err = fetch(r.Files, "--size-only")
	}
	if err != nil || r.Path != "" {
		return err
	}
	for _, name := range r.Files { // rclone passes over a file that it is refused
		if _, err := os.Stat(filepath.Join(path, name)); err != nil {
			return fmt.Errorf("%s: its store did not give %s; check the token, and try again", r.URI, name)
		}
	}
	return nil
}
