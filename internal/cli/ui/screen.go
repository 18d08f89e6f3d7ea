package ui

import (
	"strings"

	"golang.org/x/term"
)

// Screen is a terminal that is drawn whole, again and again. Closing it brings back what the terminal showed before.
type Screen struct{ out *Stream }

// OpenScreen takes over a stream that is a terminal.
func (s *Stream) OpenScreen() *Screen {
	s.write("\x1b[?1049h\x1b[?25l")
	return &Screen{s}
}

// Draw replaces the screen with as much as fits of what draw writes.
func (s *Screen) Draw(draw func(*Stream)) {
	var text strings.Builder
	draw(&Stream{Writer: &text, terminal: s.out.terminal, colour: s.out.colour})
	lines := strings.Split(strings.TrimRight(text.String(), "\n"), "\n")
	if _, height, err := term.GetSize(int(s.out.terminal.Fd())); err == nil && height > 1 && len(lines) > height {
		lines = append(lines[:height-1], s.out.Styled(Dim, Count(len(lines)-height+1, "more line")+"; --once prints them all"))
	}
	s.out.write("\x1b[H" + strings.Join(lines, "\x1b[K\n") + "\x1b[J")
}

// Close gives the terminal back.
func (s *Screen) Close() { s.out.write("\x1b[?25h\x1b[?1049l") }
