package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Rule says what may stand under one key.
type Rule interface {
	// check records what is wrong with a node that is not null, and adds to keys
	// the dotted path of each setting in it.
	check(n *yamlfile.Node, path string, keys keySet)
}

type keySet map[string]bool

// Setting is a value that counts as one key, whatever its shape.
type Setting func(*yamlfile.Node)

func (s Setting) check(n *yamlfile.Node, path string, keys keySet) {
	s(n)
	keys[path] = true
}

// unchecked is a key that another package reads.
type unchecked struct{}

func (unchecked) check(*yamlfile.Node, string, keySet) {}

// Section is a map with known keys.
type Section map[string]Rule

func (s Section) check(n *yamlfile.Node, path string, keys keySet) {
	if !n.Fields(slices.Collect(maps.Keys(s))...) {
		return
	}
	for _, entry := range n.Children {
		if r, known := s[entry.Name()]; known && !entry.Is(yamlfile.Null) {
			r.check(entry, strings.TrimPrefix(path+"."+entry.Name(), "."), keys)
		}
	}
}

// With returns the section with more keys.
func (s Section) With(more Section) Section {
	both := Section{}
	maps.Copy(both, s)
	maps.Copy(both, more)
	return both
}

// Only returns the named keys of the section. Spaces separate the names.
func (s Section) Only(names string) Section {
	some := Section{}
	for name := range strings.FieldsSeq(names) {
		some[name] = s[name]
	}
	return some
}

// MaxPlaces bounds context_configs, each entry of which gets a full copy of the settings.
const MaxPlaces = 256

// PerPlace is context_configs, whose keys count as those of the section around it.
type PerPlace Section

func (p PerPlace) check(n *yamlfile.Node, path string, keys keySet) {
	if len(n.Entries()) > MaxPlaces {
		n.Errorf("over the limit of %d entries", MaxPlaces)
		return
	}
	for _, entry := range n.Entries() {
		Section(p).check(entry, strings.TrimSuffix(path, ".context_configs"), keys)
	}
}

// Plain is a rule that takes any value of one type.
type Plain int

// The plain types. A FreeForm is a map whose keys aloft does not check.
const (
	Text Plain = iota
	TextList
	TextMap
	Bool
	FreeForm
)

func (p Plain) check(n *yamlfile.Node, path string, keys keySet) {
	switch p {
	case Text:
		n.Text()
	case TextList:
		n.Texts()
	case TextMap:
		n.TextMap()
	case Bool:
		n.Bool()
	case FreeForm:
		n.Entries()
	}
	keys[path] = true
}

// AnyInteger is the lower bound of a number that may be negative.
const AnyInteger = -yamlfile.Unlimited

// Number takes a number of at least low.
func Number(low float64) Setting { return func(n *yamlfile.Node) { n.Number(low) } }

// Integer takes a whole number of at least low.
func Integer(low int) Setting { return func(n *yamlfile.Node) { n.Int(low, yamlfile.Unlimited) } }

// OneOf takes one of the words, which are separated by spaces.
func OneOf(words string) Setting { return func(n *yamlfile.Node) { n.OneOf(strings.Fields(words)...) } }

// ListOrAll takes a list of names, or the word all.
func ListOrAll() Setting { return ScalarOr(Matching(`(?i)^all$`, "a list of names, or all"), TextList) }

// NameOrPatterns takes one name, or a list that maps patterns of cluster names to names.
func NameOrPatterns() Setting { return ScalarOr(Text, ListOf(TextMap)) }

// Matching takes text that matches a pattern. Its error never quotes the value, since URLs and tokens hold credentials.
func Matching(pattern, expected string) Setting {
	return func(n *yamlfile.Node) {
		if n.Expect(yamlfile.Scalar) && !regexp.MustCompile(pattern).MatchString(n.Value) {
			n.Errorf("expected %s", expected)
		}
	}
}

// ListOf takes one item, or a list of them.
func ListOf(item Rule) Setting {
	return func(n *yamlfile.Node) {
		for _, child := range n.OneOrMore() {
			item.check(child, "", keySet{})
		}
	}
}

// MapOf takes a map with any keys.
func MapOf(value Rule) Setting {
	return func(n *yamlfile.Node) {
		for _, entry := range n.Entries() {
			if !entry.Is(yamlfile.Null) {
				value.check(entry, "", keySet{})
			}
		}
	}
}

// ScalarOr takes a single value by one rule, and a list or a map by another.
func ScalarOr(scalar, other Rule) Setting {
	return func(n *yamlfile.Node) {
		if n.Is(yamlfile.Scalar) {
			scalar.check(n, "", keySet{})
		} else {
			other.check(n, "", keySet{})
		}
	}
}

// BoolOr takes true or false, or else a value by another rule.
func BoolOr(other Rule) Setting {
	return func(n *yamlfile.Node) {
		if _, isBool := n.AsBool(); !isBool {
			other.check(n, "", keySet{})
		}
	}
}

// Requiring takes a section in which the named keys must be set.
func Requiring(names string, s Section) Rule { return requiring{names, s} }

type requiring struct {
	names string
	Section
}

func (r requiring) check(n *yamlfile.Node, path string, keys keySet) {
	r.Section.check(n, path, keys)
	for name := range strings.FieldsSeq(r.names) {
		n.Require(name)
	}
}

// keysOf lists the dotted keys that a rule takes.
func keysOf(path string, r Rule) (keys []string) {
	switch r := r.(type) {
	case requiring:
		return keysOf(path, r.Section)
	case Section:
		for _, name := range slices.Sorted(maps.Keys(r)) {
			keys = append(keys, keysOf(strings.TrimPrefix(path+"."+name, "."), r[name])...)
		}
		return keys
	}
	return []string{path}
}
