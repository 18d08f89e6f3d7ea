package task

import (
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Dotenv is a file of NAME=VALUE lines.
type Dotenv struct {
	Name string
	Data []byte
}

// dotenvEntry matches one entry: its name, and a value in double, single or no quotes.
// The dotenv libraries quote the faulty line, secret and all, in their errors.
var dotenvEntry = pattern(`^[ \t]*(?:export[ \t]+)?([^=#\s]+)[ \t]*` +
	`(?:(=)(?:[ \t]*("(?:[^"\\]|\\(?s:.))*")[ \t]*(?:#.*)?|[ \t]*('[^']*')[ \t]*(?:#.*)?|[ \t]+#.*|[ \t]*([^'"\s].*)?)|#.*)?(?:\n|$)`)

var trailingComment = pattern(`[ \t]+#.*`)

// dotenv reads a file as python-dotenv does, except that single quotes and
// unknown names keep a ${NAME} as it is.
func (p *parser) dotenv(file *Dotenv) variableSet {
	set := variableSet{}
	if file == nil {
		return set
	}
	text, _ := p.report.Decode(file.Name, file.Data)
	unescape := strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\'`, `'`, `\\`, `\`)
	lookUp := func(name string) (string, bool) {
		if v, ok := set[name]; ok {
			return v.value, true
		}
		value, ok := p.Environment[name]
		return value, ok
	}
	for line := 1; text != ""; {
		first, rest, _ := strings.Cut(text, "\n")
		if first = strings.TrimSpace(first); first == "" || first[0] == '#' {
			text, line = rest, line+1
			continue
		}
		v := variable{at: yamlfile.Pos{Source: file.Name, Line: line, Column: 1}, given: true, secret: true}
		match := dotenvEntry().FindStringSubmatch(text)
		if match == nil {
			p.report.Errorf(v.at, "expected NAME=VALUE, with any quotes closed and nothing after them")
			break
		}
		text, line = text[len(match[0]):], line+strings.Count(match[0], "\n")
		switch name, equals, double, single, bare := match[1], match[2], match[3], match[4], match[5]; {
		case equals == "":
			p.addPair(set, name, v)
			continue
		case single != "":
			v.value = single[1 : len(single)-1]
		case double != "":
			v.value = p.expand(v.at, unescape.Replace(double[1:len(double)-1]), bracedReference(), lookUp)
		default:
			v.value = p.expand(v.at, strings.TrimSpace(trailingComment().ReplaceAllString(bare, "")), bracedReference(), lookUp)
		}
		p.add(set, match[1], v)
	}
	return set
}
