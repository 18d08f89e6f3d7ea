package yamlfile

import (
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on a file once its aliases are expanded.
const (
	maxDepth  = 64
	maxValues = 100_000
	maxText   = 4 * MaxSize
)

// Parse returns the documents of a file that are not empty. If the file is not
// YAML, or is past a limit, it records why and returns none.
func (r *Report) Parse(source string, data []byte) []*Node {
	text, ok := r.Decode(source, data)
	if !ok || !r.printable(source, text) {
		return nil
	}
	text = r.plainSpaces(source, text)
	b := builder{report: r, source: source, lines: strings.Split(text, "\n")}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var documents []*Node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			b.syntaxError(decoder, err)
			return nil
		}
		root := b.build(document.Content[0], nil, 0)
		if b.refused {
			return nil
		}
		if root.Kind != Null {
			documents = append(documents, root)
		}
	}
}

// builder turns the library's nodes into ours, within the limits.
type builder struct {
	report        *Report
	source        string
	lines         []string
	values, bytes int
	refused       bool
}

func (b *builder) pos(line, column int) Pos {
	if b.source == ConfigFlag {
		return Pos{Source: b.source}
	}
	return Pos{b.source, line, column}
}

func (b *builder) build(from *yaml.Node, parent *Node, depth int) *Node {
	n := &Node{Pos: b.pos(from.Line, from.Column), parent: parent, report: b.report}
	if from.Kind == yaml.AliasNode {
		from = from.Alias
	}
	if !b.admit(n.Pos, len(from.Value), depth) {
		return n
	}
	if from.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags(), from.Tag) {
		b.report.Errorf(n.Pos, "a value that starts with ! is a YAML tag, which aloft does not read; put it in quotes")
	}
	if from.Style&yaml.FlowStyle != 0 {
		n.flow = b.restOfLine(from.Line, from.Column)
	}
	switch {
	case from.Kind == yaml.SequenceNode:
		n.Kind = List
		for i := 0; i < len(from.Content) && !b.refused; i++ {
			item := b.build(from.Content[i], n, depth+1)
			item.index = i
			n.Children = append(n.Children, item)
		}
	case from.Kind == yaml.MappingNode:
		n.Kind = Map
		b.fill(n, from.Content, depth+1)
	case from.ShortTag() != "!!null":
		n.Kind, n.Value = Scalar, from.Value
		n.Plain = from.Style == 0 || from.ShortTag() != "!!str"
	}
	return n
}

func standardTags() []string {
	return []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq", "!!set", "!!timestamp"}
}

func (b *builder) admit(at Pos, size, depth int) bool {
	b.values, b.bytes = b.values+1, b.bytes+size
	switch {
	case b.refused:
	case depth > maxDepth:
		b.report.Errorf(at, "values are nested over %d deep, or an alias contains itself", maxDepth)
	case b.values > maxValues || b.bytes > maxText:
		b.report.Errorf(at, "with its aliases expanded, the file is over the limit of %d values or %d MB", maxValues, maxText>>20)
	default:
		return true
	}
	b.refused = true
	return false
}

// fill adds a map's own entries, and then those of its << merges that it lacks.
func (b *builder) fill(n *Node, pairs []*yaml.Node, depth int) {
	seen := make(map[string]Pos, len(pairs)/2)
	var merged []*Node
	for i := 0; i < len(pairs) && !b.refused; i += 2 {
		key, value := b.build(pairs[i], n, depth), b.build(pairs[i+1], n, depth)
		if key.Kind == Null {
			key.Kind, key.Value = Scalar, pairs[i].Value
		}
		first, repeated := seen[key.Value]
		switch {
		case b.refused:
		case key.Kind != Scalar:
			key.Errorf("a key must be a single value; if this is a {{ template }}, fill it in or put it in quotes")
		case pairs[i].Tag == "!!merge":
			value.Key = key
			merged = append(merged, mergeSources(value)...)
		case repeated:
			key.Errorf("the key %s is also on line %d; keep one of the two", key.Show(), max(first.Line, 1))
		default:
			if value.Kind == Null {
				value.Pos = key.Pos
			}
			seen[key.Value], value.Key = key.Pos, key
			n.Children = append(n.Children, value)
		}
	}
	for _, source := range merged {
		for _, entry := range source.Entries() {
			if _, present := seen[entry.Name()]; !present {
				seen[entry.Name()], entry.parent, entry.Key.parent = entry.Pos, n, n
				n.Children = append(n.Children, entry)
			}
		}
	}
}

func mergeSources(value *Node) []*Node {
	if value.Kind == List {
		return value.Children
	}
	return []*Node{value}
}

// restOfLine gives up far into a line, which keeps a file of one long line cheap.
func (b *builder) restOfLine(line, column int) string {
	if line < 1 || line > len(b.lines) || column > 200 {
		return ""
	}
	text := b.lines[line-1]
	for offset := range text {
		if column--; column == 0 {
			return text[offset:]
		}
	}
	return ""
}
