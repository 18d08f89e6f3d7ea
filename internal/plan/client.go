package plan

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

var systemCommand = regexp.MustCompile(`(?:^|[\s;&|("'` + "`" +
	`/])(sudo|doas|apt|apt-get|aptitude|dpkg|yum|dnf|microdnf|rpm|zypper|apk|pacman|snap|brew)(?:$|[\s;&|)"'])`)

var scriptName = regexp.MustCompile(`[\w~./-]+\.(?:ba)?sh\b|\./[\w./-]+`)

const maxScripts = 100

// FitForClient returns why a task that names no infrastructure must not be run
// on the user's own machine unasked, or nil if it may. Read returns the text of
// a script that the task's own scripts name.
func FitForClient(t *task.Task, read func(name string) string) error {
	scripts := []string{t.Setup, t.Run}
	for _, hook := range t.Hooks {
		scripts = append(scripts, hook.Run)
	}
	for seen := map[string]bool{}; len(scripts) > 0; scripts = scripts[1:] {
		script := scripts[0]
		for _, name := range scriptName.FindAllString(script, -1) {
			if !seen[name] && len(seen) < maxScripts {
				seen[name], scripts = true, append(scripts, read(name))
			}
		}
		for line := range strings.Lines(script) {
			if match := systemCommand.FindStringSubmatch(line); match != nil && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				return fmt.Errorf("the task calls %s, which would change this machine", match[1])
			}
		}
	}
	return nil
}
