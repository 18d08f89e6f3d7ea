// Package yamlfile reads YAML into a tree that keeps each value as it was typed
// and where it stood. Reading a node as the wrong type records a problem and
// yields the zero value, so callers read straight on and ask the Report at the end.
// A nil node is an absent one: it reads as zero and is never a problem.
package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Kind is the shape of a node.
type Kind int

// The shapes.
const (
	Null Kind = iota
	Scalar
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"nothing", "a single value", "a list", "a map"}[k]
}

// Node is one value, with aliases and merges expanded.
type Node struct {
	Kind Kind
	Pos  Pos
	// Value is a scalar's text. Plain means unquoted, so that YAML would give it a type.
	Value string
	Plain bool
	// Key is the scalar that this node stands under in a map.
	Key *Node
	// Children are a list's items or a map's values.
	Children []*Node

	// shown replaces Value in messages.
	shown string
	// flow is the source from a [ or { to the end of its line.
	flow   string
	parent *Node
	// index is the node's place in a list.
	index  int
	report *Report
}

// NewMap returns an empty map that did not come from a file.
func (r *Report) NewMap(at Pos) *Node { return &Node{Kind: Map, Pos: at, report: r} }

// NewScalar returns a value that did not come from a file.
func (r *Report) NewScalar(at Pos, value string) *Node {
	return &Node{Kind: Scalar, Pos: at, Value: value, Plain: true, report: r}
}

// NewText is NewScalar for a value that is a string whatever it looks like.
func (r *Report) NewText(at Pos, value string) *Node {
	return &Node{Kind: Scalar, Pos: at, Value: value, report: r}
}

// Is reports whether the node has a shape. An absent node is Null.
func (n *Node) Is(kind Kind) bool {
	if n == nil {
		return kind == Null
	}
	return n.Kind == kind
}

// Name is the key that the node stands under.
func (n *Node) Name() string { return n.Key.Value }

// Get returns the value under a key, or nil if it is absent or null or n is no map.
func (n *Node) Get(key string) *Node {
	if n.Is(Map) {
		for _, child := range n.Children {
			if child.Name() == key && child.Kind != Null {
				return child
			}
		}
	}
	return nil
}

// Set puts a value under a key of a map.
func (n *Node) Set(key string, value *Node) {
	n.Delete(key)
	n.Add(key, value)
}

// Add is Set for a key that the map is known to lack.
func (n *Node) Add(key string, value *Node) {
	value.Key, value.parent = n.report.NewScalar(value.Pos, key), n
	value.Key.parent = n
	n.Children = append(n.Children, value)
}

// Delete removes keys from a map.
func (n *Node) Delete(keys ...string) {
	if n.Is(Map) {
		n.Children = slices.DeleteFunc(n.Children, func(child *Node) bool { return slices.Contains(keys, child.Name()) })
	}
}

// Rewrite changes a scalar's text. Messages quote shown in its place.
func (n *Node) Rewrite(value, shown string) { n.Value, n.shown, n.Plain = value, shown, false }

// Scalars calls visit for every scalar at or below n, the keys of its maps included.
func (n *Node) Scalars(visit func(*Node)) {
	if n == nil {
		return
	}
	if n.Kind == Scalar {
		visit(n)
	}
	for _, child := range n.Children {
		child.Key.Scalars(visit)
		child.Scalars(visit)
	}
}

// Clone returns a deep copy whose problems go to another report.
func (n *Node) Clone(report *Report) *Node { return n.clone(nil, report) }

func (n *Node) clone(parent *Node, report *Report) *Node {
	if n == nil {
		return nil
	}
	c := *n
	c.parent, c.report, c.Key = parent, report, n.Key.clone(parent, report)
	c.Children = make([]*Node, len(n.Children))
	for i, child := range n.Children {
		c.Children[i] = child.clone(&c, report)
	}
	return &c
}

// Errorf records a fault at the node, which the message is prefixed with the path of.
// Quote the node's value with Show alone, as it may hold a secret.
func (n *Node) Errorf(format string, args ...any) {
	if !n.report.full() {
		n.report.Errorf(n.Pos, "%s%s", n.prefix(), fmt.Sprintf(format, args...))
	}
}

// Warnf records a warning at the node.
func (n *Node) Warnf(format string, args ...any) {
	n.report.Warnf(n.Pos, "%s%s", n.prefix(), fmt.Sprintf(format, args...))
}

// Show quotes a scalar for a message.
func (n *Node) Show() string { return strconv.Quote(n.short()) }

func (n *Node) short() string {
	const limit = 120
	text := cmp.Or(n.shown, n.Value)
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return text
}

// prefix is the node's path, as in "resources.any_of[1].cpus: ". A flag's name says enough.
func (n *Node) prefix() string {
	if n.Pos.IsFlag() && n.Pos.Source != ConfigFlag {
		return ""
	}
	path := ""
	for at := n; at.parent != nil; at = at.parent {
		switch {
		case at.Key != nil && strings.ContainsAny(at.Key.short(), "./ "):
			path = "[" + at.Key.Show() + "]" + path
		case at.Key != nil:
			path = "." + at.Key.short() + path
		case at.parent.Kind == List:
			path = fmt.Sprintf("[%d]%s", at.index, path)
		}
	}
	if path == "" {
		return ""
	}
	return strings.TrimPrefix(path, ".") + ": "
}

// ConfigFlag is the one flag whose values are trees, so that messages need their path.
const ConfigFlag = "--config"
