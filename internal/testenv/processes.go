package testenv

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Processes lists, as "PID COMMAND", the running processes whose command line holds the text.
func Processes(text string) []string {
	return slices.DeleteFunc(allProcesses(), func(line string) bool { return !strings.Contains(line, text) })
}

// allProcesses reads /proc on Linux, where ps may not be installed.
func allProcesses() (lines []string) {
	if runtime.GOOS != "linux" {
		out, _ := exec.CommandContext(context.Background(), "ps", "-A", "-ww", "-o", "pid=,args=").Output()
		for line := range strings.Lines(string(out)) {
			lines = append(lines, strings.TrimSpace(line))
		}
		return lines
	}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if words, _ := os.ReadFile(filepath.Join(dir, "cmdline")); len(words) > 0 {
			lines = append(lines, filepath.Base(dir)+" "+strings.TrimSpace(strings.ReplaceAll(string(words), "\x00", " ")))
		}
	}
	return lines
}
