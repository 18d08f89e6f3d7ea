package task

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// noteRetyped says, in one line, which values SkyPilot would not have passed as typed.
func (p *parser) noteRetyped(root *yamlfile.Node, vars taskVariables) {
	const maxListed = 5
	var changes []string
	collect := func(section *yamlfile.Node, set variableSet) {
		if !section.Is(yamlfile.Map) {
			return
		}
		for _, entry := range section.Children {
			v, ok := set[entry.Name()]
			if !ok || v.given || v.required {
				continue
			}
			switch printed := asPythonPrints(entry); {
			case printed == v.value:
			case printed == "" || v.secret:
				changes = append(changes, entry.Name())
			default:
				changes = append(changes, fmt.Sprintf("%s (%s to %s)", entry.Name(), v.value, printed))
			}
		}
	}
	collect(root.Get("envs"), vars.envs)
	collect(root.Get("secrets"), vars.secrets)
	if len(changes) > maxListed {
		changes = append(changes[:maxListed], fmt.Sprintf("and %d more", len(changes)-maxListed))
	}
	if len(changes) > 0 {
		p.notes = append(p.notes, "Variables stay as typed; SkyPilot would have changed "+strings.Join(changes, ", ")+".")
	}
}

var (
	base60    = pattern(`^[1-9]\d{0,8}(:[0-5]?\d){1,4}$`)
	timestamp = pattern(`^\d{4}-\d\d?-\d\d?[Tt]\d\d?:\d\d:\d\d`)
)

// asPythonPrints returns the text that SkyPilot makes of a value, or "" for
// other text that is not worth working out.
func asPythonPrints(n *yamlfile.Node) string {
	switch value := n.Typed().(type) {
	case bool:
		if value {
			return "True"
		}
		return "False"
	case int64:
		return strconv.FormatInt(value, 10)
	case float64:
		if size := math.Abs(value); size != 0 && (size < 1e-4 || size >= 1e16) {
			return strconv.FormatFloat(value, 'e', -1, 64)
		}
		if value == math.Trunc(value) {
			return FormatNumber(value) + ".0"
		}
		return FormatNumber(value)
	case string:
		return retypedText(value, n.Plain)
	case []any:
		items := make([]string, len(n.Children))
		for i, item := range n.Children {
			items[i] = asPythonPrints(item)
			if item.Is(yamlfile.Scalar) && item.Typed() == any(item.Value) {
				items[i] = "'" + item.Value + "'"
			} else if items[i] == "" {
				return ""
			}
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	return ""
}

func retypedText(text string, plain bool) string {
	switch {
	case plain && timestamp().MatchString(text):
		return ""
	case plain && base60().MatchString(text):
		total := 0
		for part := range strings.SplitSeq(text, ":") {
			digit, _ := strconv.Atoi(part)
			total = total*60 + digit
		}
		return strconv.Itoa(total)
	}
	return text
}
