// Package tools supplies the programs that task files assume, such as pip, conda
// and sudo, to a node that lacks them. What it supplies comes last on PATH, so
// it never shadows the image's own.
package tools

import (
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// The tools that are not simply a conda package of the same name.
const (
	conda   = "conda"
	python  = "python"
	python3 = "python3"
	pip     = "pip"
	sudo    = "sudo"
	ray     = "ray-templates"
)

const (
	// maxScanned bounds the text that is read of the scripts that a script calls.
	maxScanned = 1 << 20
	maxScripts = 32
)

// toolOf returns the tool that provides a command.
func toolOf(command string) string {
	switch command {
	case "pip", "pip3":
		return pip
	case "uv", "uvx":
		return "uv"
	case conda, python, python3, sudo, "git", "curl", "wget", "rsync":
		return command
	}
	return ""
}

var (
	separators = regexp.MustCompile("[;&|(){}`\n]|-[a-z]*c +[\"']")
	comment    = regexp.MustCompile(`(?m)(^|\s)#.*$`)
	assignment = regexp.MustCompile(`^\w+=`)
)

// leadsToCommand reports whether a command can follow the word.
func leadsToCommand(word string) bool {
	return assignment.MatchString(word) || strings.HasPrefix(word, "-") || strings.Trim(word, "0123456789smh") == "" && word != "sh" ||
		slices.Contains([]string{"if", "then", "else", "elif", "do", "while", "until", "!", "time", "exec", "env", "nohup", "setsid", "timeout", "xargs"}, word)
}

// scanner reads shell scripts well enough to tell which tools they call. It
// errs towards supplying, which costs only time.
type scanner struct {
	// resolve turns a path in a script into a path on the node.
	resolve func(string) string
	read    []string
	needed  []string
	// provided are the tools that the script brings itself.
	provided []string
}

// Needed lists the tools that a script, or a shell script that it names, calls.
func Needed(script string, resolve func(path string) string) []string {
	s := scanner{resolve: resolve}
	s.scan(script)
	slices.Sort(s.needed)
	return s.needed
}

func (s *scanner) need(tool string) {
	if tool != "" && !slices.Contains(s.needed, tool) && !slices.Contains(s.provided, tool) {
		s.needed = append(s.needed, tool)
	}
}

func (s *scanner) scan(script string) {
	script = comment.ReplaceAllString(strings.ReplaceAll(script, "\\\n", " "), "")
	for _, command := range separators.Split(script, -1) {
		words := strings.Fields(strings.NewReplacer(`"`, "", `'`, "").Replace(command))
		for len(words) > 0 && (words[0] == sudo || leadsToCommand(words[0])) {
			if words[0] == sudo {
				s.need(sudo)
			}
			words = words[1:]
		}
		if len(words) > 0 {
			s.command(words[0], words[1:])
		}
	}
}

func (s *scanner) command(name string, args []string) {
	s.need(toolOf(name))
	if (name == python || name == python3) && len(args) > 1 && args[0] == "-m" && args[1] == pip {
		s.need(pip)
	}
	if slices.Contains([]string{"apt", "apt-get", "yum", "dnf", "apk", "zypper"}, name) {
		for _, arg := range args {
			if tool := toolOf(arg); tool != python { // few distributions have a package of that name
				s.provided = append(s.provided, tool)
			}
		}
	}
	for _, word := range append([]string{name}, args...) {
		switch {
		case strings.Contains(word, "sky_templates/ray"):
			s.need(ray)
			s.need(pip)
		case strings.Contains(word, "miniconda3/"):
			s.need(conda)
		case strings.HasSuffix(word, "bin/activate"):
			s.provided = append(s.provided, python, python3, pip)
		case path.Ext(word) == ".sh" || word == name && strings.HasPrefix(word, "./"):
			s.follow(word)
		}
	}
}

func (s *scanner) follow(name string) {
	file := s.resolve(name)
	if len(s.read) >= maxScripts || slices.Contains(s.read, file) {
		return
	}
	s.read = append(s.read, file)
	opened, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer opened.Close()
	if info, err := opened.Stat(); err != nil || !info.Mode().IsRegular() {
		return
	}
	text, _ := io.ReadAll(io.LimitReader(opened, maxScanned))
	first, _, _ := strings.Cut(string(text), "\n")
	switch isScript := strings.HasPrefix(first, "#!"); {
	case isScript && strings.Contains(first, python3):
		s.need(python3)
	case isScript && strings.Contains(first, python):
		s.need(python)
	case isScript || path.Ext(name) == ".sh":
		s.scan(string(text))
	}
}
