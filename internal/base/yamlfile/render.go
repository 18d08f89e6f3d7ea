package yamlfile

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// YAML writes the tree out again, without comments or anchors.
func (n *Node) YAML() string { return n.encode(0) }

func (n *Node) encode(style yaml.Style) string {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	root := n.export()
	root.Style |= style
	// Encoding fails only on kinds and bytes that export does not produce.
	_ = encoder.Encode(root)
	return text.String()
}

func (n *Node) export() *yaml.Node {
	out := &yaml.Node{Kind: yaml.ScalarNode, Value: strings.ToValidUTF8(n.Value, "\ufffd")}
	switch n.Kind {
	case Null:
		out.Value = "null"
	case Scalar:
		_, isString := n.Typed().(string)
		looksTyped := func() bool { _, still := resolve(n.Value).(string); return !still }
		// The library writes block scalars that start with white space wrongly.
		blockUnsafe := strings.Contains(n.Value, "\n") && strings.TrimSpace(n.Value[:1]) == ""
		if blockUnsafe || isString && (looksTyped() || n.Value == "<<" || strings.ContainsAny(n.Value, "\u0085\u00a0\u2028\u2029")) {
			out.Style = yaml.DoubleQuotedStyle
		} else if !n.Plain || out.ShortTag() == "!!null" {
			out.Tag = "!!str"
		}
	case List:
		out.Kind = yaml.SequenceNode
	case Map:
		out.Kind = yaml.MappingNode
	}
	for _, child := range n.Children {
		if n.Kind == Map {
			out.Content = append(out.Content, child.Key.export())
		}
		out.Content = append(out.Content, child.export())
	}
	return out
}

// AsTyped returns a scalar's text, or a list or map on one line: as the file has it, if it has it so.
func (n *Node) AsTyped() string {
	if n.Kind == Scalar {
		return n.Value
	}
	if typed := bracketed(n.flow); typed != "" {
		return typed
	}
	return strings.TrimSpace(n.encode(yaml.FlowStyle))
}

// bracketed returns text up to the bracket that closes its first, or "".
func bracketed(text string) string {
	const reach = 4096
	if !strings.HasPrefix(text, "[") && !strings.HasPrefix(text, "{") {
		return ""
	}
	depth, quote := 0, byte(0)
	for i := 0; i < min(len(text), reach); i++ {
		switch c := text[i]; {
		case quote == '"' && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '\'':
			quote = c
		case c == '#' || c == '*':
			return ""
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			if depth--; depth == 0 {
				return text[:i+1]
			}
		}
	}
	return ""
}

// JSON converts a free-form value, giving plain scalars the types that YAML 1.1 does.
func (n *Node) JSON() json.RawMessage {
	if n.Is(Null) {
		return nil
	}
	// Typed yields only finite numbers, strings, lists and maps, so this cannot fail.
	data, _ := json.Marshal(n.Typed())
	return data
}

// Typed returns the node as nil, bool, int64, float64, string, or a slice or map of those.
func (n *Node) Typed() any {
	switch n.Kind {
	case Scalar:
		if n.Plain {
			return resolve(n.Value)
		}
		return n.Value
	case List:
		items := make([]any, len(n.Children))
		for i, item := range n.Children {
			items[i] = item.Typed()
		}
		return items
	case Map:
		entries := make(map[string]any, len(n.Children))
		for _, entry := range n.Children {
			entries[entry.Name()] = entry.Typed()
		}
		return entries
	}
	return nil
}

var (
	yamlInt = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[-+]?(0[0-7_]*|[1-9][\d_]*|0x[\da-fA-F_]+|0b[01_]+)$`)
	})
	yamlFloat = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)([eE][-+]\d+)?$`)
	})
)

func resolve(text string) any {
	switch text {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return false
	}
	digits := strings.ReplaceAll(text, "_", "")
	if whole, err := strconv.ParseInt(digits, 0, 64); err == nil && yamlInt().MatchString(text) {
		return whole
	}
	if number, err := strconv.ParseFloat(digits, 64); err == nil && yamlFloat().MatchString(text) {
		return number
	}
	return text
}
