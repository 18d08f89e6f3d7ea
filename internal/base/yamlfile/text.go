package yamlfile

import (
	"bytes"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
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

// Decode returns a file's text with no byte order mark and with Unix line ends,
// converted from UTF-16 if need be. Other bytes stay as they are.
func (r *Report) Decode(source string, data []byte) (text string, ok bool) {
	if len(data) > MaxSize {
		r.Errorf(Pos{Source: source}, "the file is over the limit of 1 MB; keep long scripts and data in files of their own")
		return "", false
	}
	if order, wide := utf16Order(data); wide {
		// The decoder replaces what it cannot read, so it does not fail.
		data, _ = unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(string(data), "\ufeff")), true
}

func utf16Order(data []byte) (order unicode.Endianness, wide bool) {
	switch {
	case len(data) < 4:
		return order, false
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0 && data[3] == 0:
		return unicode.LittleEndian, true
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0 && data[2] == 0:
		return unicode.BigEndian, true
	}
	return order, false
}

// printable returns text as YAML can take it, or records where it cannot.
func (r *Report) printable(source, text string) (string, bool) {
	if !utf8.ValidString(text) {
		text, _ = charmap.Windows1252.NewDecoder().String(text)
		r.Warnf(Pos{Source: source}, "the file is not UTF-8, so it was read as Windows-1252; save it as UTF-8")
	}
	at := Pos{source, 1, 0}
	for _, c := range text {
		at.Column++
		switch {
		case c == '\n':
			at.Line, at.Column = at.Line+1, 0
		case c < ' ' && c != '\t', c >= 0x7f && c < 0xa0 && c != 0x85:
			r.Errorf(at, "the control character %U cannot be in a YAML file; remove it", c)
			return "", false
		}
	}
	return text, true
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
