package ignore

import (
	"strings"
	"unicode"
)

// A glob matches bytes, not characters, as git and rsync do.
type glob struct {
	// prefix and suffix are the literal ends, which rule out most paths cheaply.
	prefix, suffix string
	steps          []step
}

type stepKind int

const (
	oneByte  stepKind = iota // one byte of the step's set
	inName                   // any run of bytes without a slash
	anything                 // any run of bytes
	folders                  // nothing, or any run that ends in a slash
)

type step struct {
	kind    stepKind
	set     byteSet
	literal string // the byte, if the pattern spelled it out
}

type byteSet [4]uint64

func (s *byteSet) add(b byte)      { s[b/64] |= 1 << (b % 64) }
func (s *byteSet) has(b byte) bool { return s[b/64]&(1<<(b%64)) != 0 }

// forName returns the set or its complement, less the slash, which no wildcard for one byte matches.
func (s *byteSet) forName(negated bool) byteSet {
	var result byteSet
	for b := range 256 {
		if b != '/' && s.has(byte(b)) != negated {
			result.add(byte(b))
		}
	}
	return result
}

// compile reports false for a malformed pattern, which matches nothing.
func compile(pattern string, dialect Dialect) (glob, bool) {
	var steps []step
	for i := 0; i < len(pattern); {
		next, width := step{}, 1
		switch pattern[i] {
		case '*':
			next.kind, width = stars(pattern, i, dialect)
		case '?':
			next.set = next.set.forName(true)
		case '[':
			if next.set, width = bracket(pattern[i:]); width == 0 {
				return glob{}, false
			}
		case '\\':
			if i++; i == len(pattern) {
				return glob{}, false
			}
			fallthrough
		default:
			next.literal = pattern[i : i+1]
			next.set.add(pattern[i])
		}
		steps, i = append(steps, next), i+width
	}

	start, end := 0, len(steps)
	for start < end && steps[start].literal != "" {
		start++
	}
	for start < end && steps[end-1].literal != "" {
		end--
	}
	return glob{prefix: spell(steps[:start]), steps: steps[start:end], suffix: spell(steps[end:])}, true
}

func spell(literals []step) string {
	var text strings.Builder
	for _, s := range literals {
		text.WriteString(s.literal)
	}
	return text.String()
}

// stars reads the run of asterisks at pattern[i].
func stars(pattern string, i int, dialect Dialect) (kind stepKind, width int) {
	after := strings.TrimLeft(pattern[i:], "*")
	width = len(pattern) - i - len(after)
	startsName := i == 0 || pattern[i-1] == '/'
	switch {
	case width == 1:
		return inName, width
	case strings.HasPrefix(after, "/") && (i == 0 || startsName && dialect == Git):
		return folders, width + 1
	case dialect == Sky, startsName && after == "":
		return anything, width
	}
	return inName, width
}

// bracket reads the [...] that text starts with. The width is 0 if it is malformed.
func bracket(text string) (set byteSet, width int) {
	first := 1
	negated := strings.HasPrefix(text, "[!") || strings.HasPrefix(text, "[^")
	if negated {
		first++
	}
	low := -1 // the byte at which a range could start
	for i := first; i < len(text); i++ {
		if text[i] == ']' && i > first {
			return set.forName(negated), i + 1
		}
		if name, ok := className(text[i:]); ok {
			if !set.addClass(name) {
				break
			}
			i, low = i+len(name)+3, -1
			continue
		}
		isRange := text[i] == '-' && low >= 0 && i+1 < len(text) && text[i+1] != ']'
		if isRange {
			i++
		}
		if text[i] == '\\' {
			if i++; i == len(text) {
				break
			}
		}
		if !isRange {
			low = int(text[i])
			set.add(text[i])
			continue
		}
		for b := low; b <= int(text[i]); b++ {
			set.add(byte(b))
		}
		low = -1
	}
	return set, 0
}

// className reads the [:name:] that text starts with.
func className(text string) (string, bool) {
	rest, opened := strings.CutPrefix(text, "[:")
	if !opened {
		return "", false
	}
	inner, _, closed := strings.Cut(rest, "]")
	name, ok := strings.CutSuffix(inner, ":")
	return name, closed && ok
}

func (s *byteSet) addClass(name string) bool {
	among := func(members string) func(rune) bool {
		return func(r rune) bool { return strings.ContainsRune(members, r) }
	}
	isMember, known := map[string]func(rune) bool{
		"alnum": func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) },
		"graph": func(r rune) bool { return unicode.IsPrint(r) && r != ' ' },
		"punct": func(r rune) bool { return unicode.IsPunct(r) || unicode.IsSymbol(r) },
		"alpha": unicode.IsLetter, "cntrl": unicode.IsControl, "digit": unicode.IsDigit,
		"lower": unicode.IsLower, "print": unicode.IsPrint, "upper": unicode.IsUpper,
		"blank": among(" \t"), "space": among(" \t\n\r"), "xdigit": among("0123456789abcdefABCDEF"),
	}[name]
	for r := rune(0); known && r <= unicode.MaxASCII; r++ {
		if isMember(r) {
			s.add(byte(r))
		}
	}
	return known
}

// matches never backtracks, so no pattern can make it slow.
func (g *glob) matches(text string) bool {
	text, hasPrefix := strings.CutPrefix(text, g.prefix)
	text, hasSuffix := strings.CutSuffix(text, g.suffix)
	if !hasPrefix || !hasSuffix {
		return false
	}
	// reached[i] says whether the steps so far can consume exactly text[:i].
	var room [256]bool
	reached := append(room[:0], make([]bool, len(text)+1)...)
	reached[0] = true
	for n := range g.steps {
		s := &g.steps[n]
		if s.kind == oneByte {
			for i := len(text); i > 0; i-- {
				reached[i] = reached[i-1] && s.set.has(text[i-1])
			}
			reached[0] = false
			continue
		}
		for i, running := 0, false; i < len(text); i++ {
			isSlash := text[i] == '/'
			running = (running || reached[i]) && (s.kind != inName || !isSlash)
			reached[i+1] = reached[i+1] || running && (s.kind != folders || isSlash)
		}
	}
	return reached[len(text)]
}
