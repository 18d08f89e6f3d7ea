// Package textfile turns the bytes of a user's file into text.
package textfile

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's text, with Unix line ends. The file is UTF-8, unless a byte order mark says that it is UTF-16.
func Decode(data []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", fmt.Errorf("decoding the file: %w", err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("line %d is not Unicode text (UTF-8, or UTF-16 with a byte order mark); save the file as UTF-8", i+1)
		}
	}
	return text, nil
}
