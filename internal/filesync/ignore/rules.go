// Package ignore decides which of a project's files stay behind, by its
// .gitignore or .skyignore files.
package ignore

import (
	"path"
	"slices"
	"strings"
)

// Dialect is a kind of ignore file, and is also the file's name.
type Dialect string

const (
	// Git patterns mean what they mean to git.
	Git Dialect = ".gitignore"
	// Sky patterns are rsync excludes: none re-includes, and only a leading slash anchors one.
	Sky Dialect = ".skyignore"
)

// Rules are the patterns of one file.
type Rules []rule

type rule struct {
	glob       glob
	negated    bool
	folderOnly bool
	nameOnly   bool // matched against the last name of a path
	floating   bool // matched against the end of the whole path, even above the file's folder
}

// Parse reads an ignore file. A malformed pattern matches nothing.
func Parse(text string, dialect Dialect) Rules {
	var rules Rules
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		switch line = strings.TrimSuffix(line, "\r"); {
		case line == "" || line[0] == '#':
		case dialect == Git:
			rules = rules.withGit(line)
		case line[0] != ';':
			rules = rules.withSky(line)
		}
	}
	return rules
}

func (rules Rules) withGit(line string) Rules {
	var r rule
	line, r.negated = strings.CutPrefix(trimSpaces(line), "!")
	line, r.folderOnly = strings.CutSuffix(line, "/")
	r.nameOnly = !strings.Contains(line, "/")
	return rules.with(r, strings.TrimPrefix(line, "/"), Git)
}

// trimSpaces drops the trailing spaces that no backslash protects.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

func (rules Rules) withSky(line string) Rules {
	var r rule
	line, r.folderOnly = strings.CutSuffix(line, "/")
	if folder, ok := strings.CutSuffix(line, "/***"); ok {
		line, r.folderOnly = folder, true
	}
	if !strings.ContainsAny(line, "*?[") {
		line = strings.ReplaceAll(line, `\`, `\\`) // it escapes only in a pattern with wildcards
	}
	line, anchored := strings.CutPrefix(line, "/")
	r.nameOnly = !anchored && !strings.Contains(line, "/") && !strings.Contains(line, "**")
	if r.floating = !anchored && !r.nameOnly; r.floating {
		line = "**/" + strings.TrimPrefix(line, "**/")
	} else if strings.HasPrefix(line, "**/") {
		line = "?" + line // after an anchor it stands for at least one folder
	}
	return rules.with(r, line, Sky)
}

func (rules Rules) with(r rule, pattern string, dialect Dialect) Rules {
	var ok bool
	if r.glob, ok = compile(pattern, dialect); !ok || pattern == "" {
		return rules
	}
	return append(rules, r)
}

// Match gives the verdict of the last pattern that matches a path. The part
// of the path from start on is below the folder of the rules' file.
func (rules Rules) Match(whole string, start int, isFolder bool) (ignored, matched bool) {
	name := path.Base(whole)
	for i := range slices.Backward(rules) {
		r, subject := &rules[i], whole[start:]
		if r.nameOnly {
			subject = name
		} else if r.floating {
			subject = whole
		}
		if (isFolder || !r.folderOnly) && r.glob.matches(subject) {
			return !r.negated, true
		}
	}
	return false, false
}
