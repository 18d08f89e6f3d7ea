package shell

import (
	"os"

	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// Startup is the path of a file in which a shell records how far it has come.
// A start-up file can end or replace the shell with any exit code, so only this record proves that the script began.
type Startup string

// stage is the one byte that a Startup file holds.
type stage string

const (
	inSystemFiles stage = "0"
	inBashrc      stage = "1"
	inScript      stage = "2"
)

// enter returns the shell command that records a stage. It writes in place, which works on a full disk and under noclobber.
func (s Startup) enter(next stage) string {
	return `\command printf ` + string(next) + " 1<>" + shellquote.Word(string(s))
}

// Pending names the file that the shell is reading, and is empty once the script has begun.
func (s Startup) Pending() string {
	text, _ := os.ReadFile(string(s)) // the file is gone only if the script has deleted it
	switch stage(text) {
	case inSystemFiles:
		return "the system's start-up file, such as /etc/bash.bashrc"
	case inBashrc:
		return "~/.bashrc"
	}
	return ""
}
