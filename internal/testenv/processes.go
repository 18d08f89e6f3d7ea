package testenv

import (
	"context"
	"os/exec"
	"strings"
)

// Processes lists, as "PID COMMAND", the running processes whose command line holds the text.
func Processes(text string) []string {
	out, _ := exec.CommandContext(context.Background(), "ps", "-A", "-ww", "-o", "pid=,args=").Output()
	var found []string
	for line := range strings.Lines(string(out)) {
		if strings.Contains(line, text) {
			found = append(found, strings.TrimSpace(line))
		}
	}
	return found
}
