// Package ui draws tables, progress and prompts, on a terminal or into a file.
package ui

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"unicode"

	"golang.org/x/term"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// Console is the standard streams of one command.
type Console struct {
	In       io.Reader
	Out, Err *Stream

	paused atomic.Bool
}

// Stream is an output, and what it can display.
type Stream struct {
	io.Writer
	terminal *os.File
	colour   bool
}

// NewConsole finds out which of the streams are terminals.
func NewConsole(in io.Reader, out, errOut io.Writer, vars environ.Vars) *Console {
	stream := func(w io.Writer) *Stream {
		s := &Stream{Writer: w}
		if file, ok := w.(*os.File); ok && vars["TERM"] != "dumb" && term.IsTerminal(int(file.Fd())) {
			s.terminal, s.colour = file, vars["NO_COLOR"] == ""
		}
		return s
	}
	return &Console{In: in, Out: stream(out), Err: stream(errOut)}
}

// StopRedrawing has progress printed as plain lines, since other output will come between them.
func (c *Console) StopRedrawing() { c.Out.terminal, c.Err.terminal = nil, nil }

// Pause keeps progress from being redrawn until resume is called, while another program asks the user something.
func (c *Console) Pause() (resume func()) {
	c.paused.Store(true)
	if c.Err.terminal != nil {
		c.Err.write("\r" + eraseBelow)
	}
	return func() { c.paused.Store(false) }
}

// Printf writes prose, which on a terminal is wrapped to fit. Data goes through Write.
func (s *Stream) Printf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if s.terminal != nil {
		text = wrap(text, s.width())
	}
	s.write(text)
}

// write has nowhere to report a failure to.
func (s *Stream) write(text string) { _, _ = io.WriteString(s.Writer, text) }

// IsTerminal reports whether a person reads the stream, and not a program.
func (s *Stream) IsTerminal() bool { return s.terminal != nil }

// Heading writes the title of what follows.
func (s *Stream) Heading(title string) { s.Printf("%s\n", s.Styled(Cyan, Printable(title))) }

func (s *Stream) width() int {
	if width, _, err := term.GetSize(int(s.terminal.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// Style is a look for text.
type Style string

// The styles, as SGR parameters.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Dim    Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Styled returns text in a style, if the stream shows colour.
func (s *Stream) Styled(style Style, text string) string {
	if !s.colour || style == Plain {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Printable replaces the control characters of text that came from elsewhere, newlines aside.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return ' '
		}
		return r
	}, text)
}
