// Package glob finds the paths that a pattern names. The wildcards are *, ?, [a-z], {a,b}, and ** for any number of folders.
// They match names that start with a dot too.
package glob

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// HasWildcard reports whether a path could be a pattern.
func HasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?[{") }

// EscapeBrackets makes a text part of a pattern that matches the text itself. Its * and ? stay wildcards, which match themselves too.
func EscapeBrackets(text string) string {
	// The library finds no folder whose name has an escaped backslash, so that becomes a set of one character.
	return strings.NewReplacer(`\`, `[\\]`, "[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`).Replace(text)
}

// UnescapeBrackets undoes EscapeBrackets.
func UnescapeBrackets(pattern string) string {
	return strings.NewReplacer(`[\\]`, `\`, `\[`, "[", `\]`, "]", `\{`, "{", `\}`, "}").Replace(pattern)
}

// Check refuses a malformed pattern.
func Check(pattern string) error {
	if !doublestar.ValidatePattern(pattern) {
		return fmt.Errorf("%.200q has an unfinished [, { or \\; put a \\ before such a character to mean the character itself", pattern)
	}
	return nil
}

// Split cuts a pattern after the last folder that has no wildcard. The folder is "." if there is none.
func Split(pattern string) (folder, rest string) { return doublestar.SplitPattern(path.Clean(pattern)) }

// Covers reports whether a relative path, or a folder above it, is the pattern itself or matches it.
func Covers(pattern, name string) bool {
	for ; name != "." && name != "/"; name = path.Dir(name) {
		if name == pattern || doublestar.MatchUnvalidated(pattern, name) {
			return true
		}
	}
	return pattern == "."
}

// Expand returns the paths in a folder that match a relative pattern, as Outermost leaves them. No wildcard leads through a link.
func Expand(ctx context.Context, folder, pattern string) ([]string, error) {
	if err := Check(pattern); err != nil {
		return nil, err
	}
	names, err := doublestar.Glob(interruptibleFS{os.DirFS(folder), ctx.Err}, pattern, doublestar.WithNoFollow())
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return Outermost(names), err
}

// interruptibleFS has nothing more to show once stopped returns an error, which ends a search of a large tree.
type interruptibleFS struct {
	fs.FS
	stopped func() error
}

func (f interruptibleFS) ReadDir(name string) ([]fs.DirEntry, error) {
	if err := f.stopped(); err != nil {
		return nil, err
	}
	return fs.ReadDir(f.FS, name)
}

// Stat spares opening a file, which would wait for ever if it is a pipe.
func (f interruptibleFS) Stat(name string) (fs.FileInfo, error) { return fs.Stat(f.FS, name) }

// Outermost sorts clean relative paths by Compare, and drops those that repeat another or lie inside another.
func Outermost(names []string) (outer []string) {
	for _, name := range slices.SortedFunc(slices.Values(names), Compare) {
		if len(outer) == 0 || !isWithin(name, outer[len(outer)-1]) {
			outer = append(outer, name)
		}
	}
	return outer
}

func isWithin(name, folder string) bool {
	return folder == "." || name == folder || strings.HasPrefix(name, folder+"/")
}

// Compare orders clean relative paths so that what a folder holds comes straight after the folder.
func Compare(a, b string) int {
	key := func(name string) string {
		if name == "." {
			return ""
		}
		return strings.ReplaceAll(name, "/", "\x00")
	}
	return strings.Compare(key(a), key(b))
}
