package yamlfile

import (
	"io"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/textfile"
)

// MaxSize is the size in bytes of the largest file that is read.
const MaxSize = 1 << 20

// ReadFile reads a file, but only so far past MaxSize that Decode will refuse it.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize+1))
}

// Decode returns a file's text, or records why the file cannot be read as text.
func (r *Report) Decode(source string, data []byte) (text string, ok bool) {
	if len(data) > MaxSize {
		r.Errorf(Pos{Source: source}, "the file is over the limit of 1 MB; keep long scripts and data in files of their own")
		return "", false
	}
	text, err := textfile.Decode(data)
	if err != nil {
		r.Errorf(Pos{Source: source}, "%v", err)
	}
	return text, err == nil
}

// printable reports whether YAML can take the text, and otherwise records where it cannot.
func (r *Report) printable(source, text string) bool {
	at := Pos{source, 1, 0}
	for _, c := range text {
		at.Column++
		switch {
		case c == '\n':
			at.Line, at.Column = at.Line+1, 0
		case c < ' ' && c != '\t', c >= 0x7f && c < 0xa0 && c != 0x85:
			r.Errorf(at, "the control character %U cannot be in a YAML file; remove it", c)
			return false
		}
	}
	return true
}

// layout matches the start of a line: its indentation, any dash, and any key with the gap after it.
var layout = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^[ \x{a0}]*(-[ \x{a0}]+)?([\w./~-]+:[ \x{a0}]+)?`)
})

// plainSpaces replaces the no-break spaces that web pages and chat leave where YAML needs a space.
func (r *Report) plainSpaces(source, text string) string {
	const noBreak = "\u00a0"
	if !strings.Contains(text, noBreak) {
		return text
	}
	plain := layout().ReplaceAllStringFunc(text, func(start string) string { return strings.ReplaceAll(start, noBreak, " ") })
	if plain != text {
		r.Warnf(Pos{Source: source}, "no-break spaces in indentation and after keys were read as plain spaces")
	}
	return plain
}
