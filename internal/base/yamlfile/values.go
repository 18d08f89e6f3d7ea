package yamlfile

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Unlimited is the upper bound of a number that has no natural one.
const Unlimited = math.MaxInt32

// Expect reports whether the node has a shape, and records a fault if it is there with another.
func (n *Node) Expect(kind Kind) bool {
	if n.Is(Null) || n.Kind == kind {
		return !n.Is(Null)
	}
	hint := ""
	if kind == Map && n.Kind == Scalar && strings.Contains(n.Value, ":") {
		hint = "; a key needs a space after its colon"
	}
	n.Errorf("expected %s, found %s%s", kind, n.Kind, hint)
	return false
}

// Text reads a scalar as typed.
func (n *Node) Text() string {
	if !n.Expect(Scalar) {
		return ""
	}
	return n.Value
}

// Word reads a scalar without the spaces around it.
func (n *Node) Word() string { return strings.TrimSpace(n.Text()) }

// Items reads a list.
func (n *Node) Items() []*Node {
	if !n.Expect(List) {
		return nil
	}
	for _, item := range n.Children {
		if item.Kind == Null {
			item.Errorf("this item is empty; give it a value or remove it")
		}
	}
	return slices.DeleteFunc(slices.Clone(n.Children), func(item *Node) bool { return item.Kind == Null })
}

// OneOrMore reads a list, or a single value as a list of one.
func (n *Node) OneOrMore() []*Node {
	if n.Is(Scalar) {
		return []*Node{n}
	}
	return n.Items()
}

// Texts reads a list of scalars, or one. An empty list is not nil.
func (n *Node) Texts() []string {
	if n.Is(Null) {
		return nil
	}
	texts := []string{}
	for _, item := range n.OneOrMore() {
		texts = append(texts, item.Text())
	}
	return texts
}

// Entries reads a map with keys of any name, null values included.
func (n *Node) Entries() []*Node {
	if !n.Expect(Map) {
		return nil
	}
	return n.Children
}

// TextMap reads a map of scalars.
func (n *Node) TextMap() map[string]string {
	if len(n.Entries()) == 0 {
		return nil
	}
	texts := map[string]string{}
	for _, entry := range n.Children {
		texts[entry.Name()] = entry.Text()
	}
	return texts
}

// Fields checks that the node is a map with no keys but the given ones, and reports whether it is a map.
func (n *Node) Fields(known ...string) bool {
	for _, entry := range n.Entries() {
		if !slices.Contains(known, entry.Name()) && !n.report.full() {
			entry.Key.Errorf("unknown key %s%s", entry.Key.Show(), Suggest(entry.Name(), known))
		}
	}
	return n.Is(Map)
}

// Require is Get for a key that must be there.
func (n *Node) Require(key string) *Node {
	value := n.Get(key)
	if value == nil && n.Is(Map) {
		n.Errorf("the key %s is required", key)
	}
	return value
}

// OneOf reads one of some words, in any case, and returns it as the caller spells it.
func (n *Node) OneOf(words ...string) string {
	if !n.Expect(Scalar) {
		return ""
	}
	for _, word := range words {
		if strings.EqualFold(word, n.Word()) {
			return word
		}
	}
	n.Errorf("unknown value %s%s", n.Show(), Suggest(n.Word(), words))
	return ""
}

// AsBool reads the booleans of YAML 1.1, and records nothing.
func (n *Node) AsBool() (value, ok bool) {
	if !n.Is(Scalar) {
		return false, false
	}
	switch strings.ToLower(n.Word()) {
	case "true", "yes", "on":
		return true, true
	case "false", "no", "off":
		return false, true
	}
	return false, false
}

// Bool reads true or false.
func (n *Node) Bool() bool {
	value, ok := n.AsBool()
	if !ok && n.Expect(Scalar) {
		n.Errorf("expected true or false, found %s", n.Show())
	}
	return value
}

// OptionalBool is Bool, but nil for an absent node.
func (n *Node) OptionalBool() *bool {
	if n.Is(Null) {
		return nil
	}
	return new(n.Bool())
}

var decimal = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
})

// ParseNumber reads a finite decimal number. A leading zero does not make it octal.
func ParseNumber(text string) (float64, bool) {
	if text = strings.TrimSpace(text); !decimal().MatchString(text) {
		return 0, false
	}
	number, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return number, err == nil
}

// Number reads a number from low up.
func (n *Node) Number(low float64) float64 {
	number, ok := ParseNumber(n.Text())
	if n.Is(Scalar) && (!ok || number < low) {
		n.Errorf("expected a number from %v up, found %s", low, n.Show())
		return 0
	}
	return number
}

// Int reads a whole number from low to high.
func (n *Node) Int(low, high int) int { return n.IntOr(0, low, high) }

// IntOr is Int with a default.
func (n *Node) IntOr(fallback, low, high int) int {
	if !n.Expect(Scalar) {
		return fallback
	}
	number, ok := ParseNumber(n.Value)
	switch {
	case ok && number == math.Trunc(number) && number >= float64(low) && number <= float64(high):
		return int(number)
	case low == -Unlimited:
		n.Errorf("expected a whole number, found %s", n.Show())
	case high == Unlimited && number <= Unlimited:
		n.Errorf("expected a whole number from %d up, found %s", low, n.Show())
	default:
		n.Errorf("expected a whole number from %d to %d, found %s", low, high, n.Show())
	}
	return fallback
}

// Duration reads 90s, 30m, 2h, 1d, 1w or 1h30m, up to ten years. A bare number counts in the given unit.
func (n *Node) Duration(bare time.Duration) time.Duration {
	const day = 24 * time.Hour
	if !n.Expect(Scalar) {
		return 0
	}
	text, unit := strings.ToLower(n.Word()), bare
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = days, day
	} else if weeks, ok := strings.CutSuffix(text, "w"); ok {
		text, unit = weeks, 7*day
	}
	count, ok := ParseNumber(text)
	if !ok {
		length, err := time.ParseDuration(strings.ReplaceAll(strings.ToLower(n.Value), " ", ""))
		count, unit, ok = float64(length), time.Nanosecond, err == nil
	}
	switch length := count * float64(unit); {
	case !ok || length < 0:
		n.Errorf("expected a length of time such as 90s, 30m, 2h or 1d, found %s", n.Show())
	case length > float64(3650*day):
		n.Errorf("%s is over the limit of ten years", n.Show())
	default:
		return time.Duration(length)
	}
	return 0
}

// Minutes is Duration in whole minutes, rounded up.
func (n *Node) Minutes() int { return int(math.Ceil(n.Duration(time.Minute).Minutes())) }
