package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// rule says what may stand under one key.
type rule interface {
	// check records what is wrong with a node that is not null, and adds to keys
	// the dotted path of each setting in it.
	check(n *yamlfile.Node, path string, keys keySet)
}

type keySet map[string]bool

// setting is a value that counts as one key, whatever its shape.
type setting func(*yamlfile.Node)

func (s setting) check(n *yamlfile.Node, path string, keys keySet) {
	s(n)
	keys[path] = true
}

// unchecked is a key that another package reads.
type unchecked struct{}

func (unchecked) check(*yamlfile.Node, string, keySet) {}

// section is a map with known keys.
type section map[string]rule

func (s section) check(n *yamlfile.Node, path string, keys keySet) {
	if !n.Fields(slices.Collect(maps.Keys(s))...) {
		return
	}
	for _, entry := range n.Children {
		if r, known := s[entry.Name()]; known && !entry.Is(yamlfile.Null) {
			r.check(entry, strings.TrimPrefix(path+"."+entry.Name(), "."), keys)
		}
	}
}

func (s section) with(more section) section {
	both := maps.Clone(s)
	maps.Copy(both, more)
	return both
}

func (s section) only(names string) section {
	some := section{}
	for name := range strings.FieldsSeq(names) {
		some[name] = s[name]
	}
	return some
}

// maxPlaces bounds context_configs, each entry of which gets a full copy of the settings.
const maxPlaces = 256

// perPlace is context_configs, whose keys count as those of the section around it.
type perPlace section

func (p perPlace) check(n *yamlfile.Node, path string, keys keySet) {
	if len(n.Entries()) > maxPlaces {
		n.Errorf("over the limit of %d entries", maxPlaces)
		return
	}
	for _, entry := range n.Entries() {
		section(p).check(entry, strings.TrimSuffix(path, ".context_configs"), keys)
	}
}

// The plain types. These are rules, never reassigned.
var (
	text     = setting(func(n *yamlfile.Node) { n.Text() })
	texts    = setting(func(n *yamlfile.Node) { n.Texts() })
	textMap  = setting(func(n *yamlfile.Node) { n.TextMap() })
	boolean  = setting(func(n *yamlfile.Node) { n.Bool() })
	freeForm = setting(func(n *yamlfile.Node) { n.Entries() })
)

func number(low float64) setting { return func(n *yamlfile.Node) { n.Number(low) } }
func integer(low int) setting    { return func(n *yamlfile.Node) { n.Int(low, yamlfile.Unlimited) } }
func oneOf(words string) setting { return func(n *yamlfile.Node) { n.OneOf(strings.Fields(words)...) } }

// matching never quotes the value, since URLs and tokens carry credentials.
func matching(pattern, expected string) setting {
	return func(n *yamlfile.Node) {
		if n.Expect(yamlfile.Scalar) && !regexp.MustCompile(pattern).MatchString(n.Value) {
			n.Errorf("expected %s", expected)
		}
	}
}

func listOf(item rule) setting {
	return func(n *yamlfile.Node) {
		for _, child := range n.OneOrMore() {
			item.check(child, "", keySet{})
		}
	}
}

func mapOf(value rule) setting {
	return func(n *yamlfile.Node) {
		for _, entry := range n.Entries() {
			if !entry.Is(yamlfile.Null) {
				value.check(entry, "", keySet{})
			}
		}
	}
}

// scalarOr takes a single value by one rule, and a list or a map by another.
func scalarOr(scalar, other rule) setting {
	return func(n *yamlfile.Node) {
		if n.Is(yamlfile.Scalar) {
			scalar.check(n, "", keySet{})
		} else {
			other.check(n, "", keySet{})
		}
	}
}

// boolOr takes true or false, or else a value by another rule.
func boolOr(other rule) setting {
	return func(n *yamlfile.Node) {
		if _, isBool := n.AsBool(); !isBool {
			other.check(n, "", keySet{})
		}
	}
}

// requiring is a section in which some keys must be set.
type requiring struct {
	names string
	section
}

func (r requiring) check(n *yamlfile.Node, path string, keys keySet) {
	r.section.check(n, path, keys)
	for name := range strings.FieldsSeq(r.names) {
		n.Require(name)
	}
}
