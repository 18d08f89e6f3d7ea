package ui

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

var (
	styleCode = regexp.MustCompile("\x1b\\[[0-9;]*m")
	// piece is a word with the spaces before it. A command between backticks counts as one word, so that it can be copied.
	piece = regexp.MustCompile(" *(?:`[^`]*`|[^ ])+| +")
	// gutter ends a line's indentation, or a column such as a flag's name.
	gutter = regexp.MustCompile(`^ +|  +`)
)

// columns is how much of a terminal's line the text takes.
func columns(text string) int { return utf8.RuneCountInString(styleCode.ReplaceAllString(text, "")) }

// wrap breaks lines between words. What follows a break stands under the start of the line's last column.
// A word that is wider than the terminal, such as a URL, stays whole.
func wrap(text string, width int) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		line, ended := strings.CutSuffix(line, "\n")
		if columns(line) <= width {
			out.WriteString(line)
		} else {
			wrapLine(&out, line, width)
		}
		if ended {
			out.WriteByte('\n')
		}
	}
	return out.String()
}

func wrapLine(out *strings.Builder, line string, width int) {
	indent := hangingIndent(line, width)
	used := 0
	for _, word := range piece.FindAllString(line, -1) {
		bare := strings.TrimLeft(word, " ")
		if used > indent && bare != "" && used+columns(word) > width {
			out.WriteString("\n" + strings.Repeat(" ", indent))
			used, word = indent, bare
		}
		out.WriteString(word)
		used += columns(word)
	}
}

func hangingIndent(line string, width int) (indent int) {
	plain := styleCode.ReplaceAllString(line, "")
	for _, gap := range gutter.FindAllStringIndex(plain, -1) {
		if at := utf8.RuneCountInString(plain[:gap[1]]); at <= width*3/5 {
			indent = at
		}
	}
	return indent
}
