// Package ignore decides which of a project's files stay behind, by its
// .gitignore or .skyignore files.
package ignore

import (
	"slices"
	"strings"
)

// Dialect is a kind of ignore file, and is also the file's name.
type Dialect string

const (
	// Git patterns mean what they mean to git.
	Git Dialect = ".gitignore"
	// Sky patterns are rsync excludes, which only a leading slash anchors. One that starts with ! brings paths back.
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
	// parents match the folders on the way to what a negated Sky pattern names.
	parents Rules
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
	if line, r.negated = strings.CutPrefix(line, "!"); r.negated {
		line = trimSpaces(line)
		if rest, dotted := strings.CutPrefix(line, "./"); dotted {
			line = "/" + rest
		}
		r.parents = parentsOf(line)
	} else if strings.HasPrefix(line, `\!`) {
		line = "[\\!]" + line[2:]
	}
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

// parentsOf has a pattern for each folder of a path.
// It has none unless the first is spelled out, or every ignored folder would be searched.
func parentsOf(pattern string) (parents Rules) {
	pattern = strings.TrimSuffix(strings.TrimPrefix(pattern, "**/"), "/")
	if first, _, _ := strings.Cut(strings.TrimPrefix(pattern, "/"), "/"); strings.ContainsAny(first, "*?[!") {
		return nil
	}
	for i := 1; i < len(pattern); i++ {
		if pattern[i] == '/' {
			parents = parents.withSky(pattern[:i])
		}
	}
	return parents
}

func (rules Rules) with(r rule, pattern string, dialect Dialect) Rules {
	var ok bool
	if r.glob, ok = compile(pattern, dialect); !ok || pattern == "" {
		return rules
	}
	return append(rules, r)
}

// Match gives the match of the last pattern that matches a path. The part
// of the path from start on is below the folder of the rules' file.
func (rules Rules) Match(whole string, start int, isFolder bool) (ignored, matched bool) {
	for i := range slices.Backward(rules) {
		if rules[i].matches(whole, start, isFolder) {
			return !rules[i].negated, true
		}
	}
	return false, false
}

func (r *rule) matches(whole string, start int, isFolder bool) bool {
	subject := whole[start:]
	if r.nameOnly {
		subject = whole[strings.LastIndexByte(whole, '/')+1:]
	} else if r.floating {
		subject = whole
	}
	return (isFolder || !r.folderOnly) && r.glob.matches(subject)
}
