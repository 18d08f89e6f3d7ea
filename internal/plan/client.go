package plan

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

var systemCommand = regexp.MustCompile(`(?:^|[\s;&|("'` + "`" + `/])(sudo|doas|apt|apt-get|aptitude|dpkg|yum|dnf|microdnf|rpm|zypper|apk|pacman|snap|brew)(?:$|[\s;&|)"'])`)

// FitForClient returns why a task that names no infrastructure must not be run
// on the user's own machine unasked, or nil if it may.
func FitForClient(t *task.Task) error {
	scripts := []string{t.Setup, t.Run}
	for _, hook := range t.Hooks {
		scripts = append(scripts, hook.Run)
	}
	for _, script := range scripts {
		for line := range strings.Lines(script) {
			if match := systemCommand.FindStringSubmatch(line); match != nil && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				return fmt.Errorf("the task calls %s, which would change this machine", match[1])
			}
		}
	}
	return nil
}
