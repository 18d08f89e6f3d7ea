// Package dotfile changes one line of a file that belongs to the user, atomically.
package dotfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
)

// Prepend makes line the first of the file, unless the file has it somewhere.
func Prepend(path, line string) error {
	return edit(path, func(text string) string {
		if without(text, line) != text {
			return text
		}
		return line + "\n" + text
	})
}

// Append makes line the last of the file, unless the file has it somewhere.
func Append(path, line string) error {
	return edit(path, func(text string) string {
		switch {
		case without(text, line) != text:
			return text
		case text != "" && !strings.HasSuffix(text, "\n"):
			text += "\n"
		}
		return text + line + "\n"
	})
}

// Remove takes line out of the file.
func Remove(path, line string) error {
	return edit(path, func(text string) string { return without(text, line) })
}

func without(text, line string) string {
	var kept strings.Builder
	for other := range strings.Lines(text) {
		if strings.TrimSpace(other) != line {
			kept.WriteString(other)
		}
	}
	return kept.String()
}

// edit keeps the file's mode, and a link a link.
func edit(path string, change func(string) string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text := change(string(old))
	if text == string(old) {
		return nil
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(text), mode)
}
