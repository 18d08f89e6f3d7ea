package openssh

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// A script announces itself on both streams, to set its output apart from a login's banners.
const (
	marker   = "aloft-script-begins\n"
	announce = "m=aloft-script; echo $m-begins; echo $m-begins >&2\n"
)

// forAnyShell is a command that hands a script to sh. sshd gives it to the login
// shell, which may be csh or fish, so all that those quote differently is in octal.
func forAnyShell(script string) string {
	var format strings.Builder
	for _, b := range []byte(script) {
		if b < ' ' || b > '~' || strings.ContainsRune("'\"\\!$`%", rune(b)) {
			fmt.Fprintf(&format, `\%03o`, b)
		} else {
			format.WriteByte(b)
		}
	}
	return `exec sh -c 'eval "$(printf "` + format.String() + `")"'`
}

// afterMarker passes on what follows the marker, and keeps the end of what precedes it.
type afterMarker struct {
	next   io.Writer
	found  bool
	before []byte
}

func (w *afterMarker) Write(p []byte) (int, error) {
	const keep = 8 << 10
	rest := p
	if !w.found {
		w.before, rest, w.found = bytes.Cut(append(w.before, p...), []byte(marker))
		w.before = w.before[max(0, len(w.before)-keep):]
	}
	if len(rest) == 0 || w.next == nil {
		return len(p), nil
	}
	_, err := w.next.Write(rest)
	return len(p), err
}

var (
	changedKey = regexp.MustCompile(`(?i)host key for (\S+) has changed`)
	offendedIn = regexp.MustCompile(`Offending \S+ key in (.+):\d+`)
)

// explain turns what was said of a script that never started into a cause and a fix.
func (c *Client) explain(said, printed string, ended *os.ProcessState) error {
	byHand := "ssh " + shellquote.Join(append(c.login[:len(c.login):len(c.login)], c.target.Address)...)
	switch {
	case changedKey.MatchString(said):
		forget := []string{"ssh-keygen", "-R", changedKey.FindStringSubmatch(said)[1]}
		if file := offendedIn.FindStringSubmatch(said); file != nil {
			forget = append(forget, "-f", file[1])
		}
		return fmt.Errorf(
			"its host key has changed, so it may be another machine; if you know why, run `%s`, then `%s` to accept the new key",
			shellquote.Join(forget...), byHand)
	case strings.Contains(said, "Host key verification failed"):
		return RefusedError{fmt.Errorf(
			"its host key is not in known_hosts; run `%s` once to check and accept it, or set `StrictHostKeyChecking accept-new` in ~/.ssh/config",
			byHand)}
	case strings.Contains(said, "Permission denied"), strings.Contains(said, "Too many authentication failures"):
		return RefusedError{fmt.Errorf(
			"the login was refused (%s); `%s` must work without a prompt, so check the user and the key, "+
				"and `ssh-add` a key that has a passphrase", lastLines(said), byHand)}
	case lastLines(printed) != "":
		return errors.New("the login cannot run commands: " + lastLines(printed))
	}
	return errors.New("ssh could not connect: " + cmp.Or(lastLines(said), "the connection was closed ("+ended.String()+")"))
}

// lastLines is the last few lines of some output, on one line.
func lastLines(output string) string {
	var lines []string
	for line := range strings.Lines(output) {
		// The second is what ssh adds when a proxy has failed, and said why.
		if line = strings.TrimSpace(line); line != "" && !strings.Contains(line, "UNKNOWN port 65535") {
			lines = append(lines, strings.TrimSuffix(strings.TrimPrefix(line, "ssh: "), "."))
		}
	}
	return strings.Join(lines[max(0, len(lines)-3):], "; ")
}
