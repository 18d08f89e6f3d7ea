package yamlfile

import (
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// syntaxError records the library's error in words that say what to do. It
// quotes nothing from the file, as the faulty text may be a secret.
func (b *builder) syntaxError(decoder *yaml.Decoder, err error) {
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, located := strings.CutPrefix(problem, "line "); located {
		_, problem, _ = strings.Cut(rest, ": ")
	}
	has := func(text string) bool { return strings.Contains(problem, text) }

	line, column := mark(decoder, "parser", "problem_mark")
	opening := func() { line, column = mark(decoder, "parser", "context_mark") }
	switch {
	case has("unknown anchor"):
		line, column = mark(decoder, "event", "start_mark")
		problem = "* refers to an anchor that is not defined above; if it is plain text, put it in quotes"
	case has("alphabetic or numeric"):
		opening()
		problem = "* and & start an alias or an anchor; put the value in quotes"
	case has("tab character"), strings.HasPrefix(b.restOfLine(line, column), "\t"):
		problem = "a tab cannot indent a line; use spaces"
	case strings.HasPrefix(b.restOfLine(line, column), "```"):
		problem = "this is a Markdown code fence; remove the lines that start with ```"
	case has("cannot start any token"):
		problem = "a value cannot start with this character; put it in quotes"
	case has("mapping values are not allowed"):
		problem = `unexpected ": "; check this line's indentation, or put a value that contains ": " in quotes`
	case has("could not find expected ':'"):
		opening()
		problem = `expected "key: value"; check the indentation, and the space after the colon`
	case has("unexpected end of stream"), has("unexpected document indicator"):
		opening()
		problem = "this quote is never closed"
	case has("expected ',' or"):
		opening()
		problem = "this bracket is never closed, or a comma is missing inside it; put values that contain ${…} in quotes"
	case has("did not find expected key"), has("expected '-' indicator"):
		problem = "this does not line up with the lines above; check its indentation and any quotes before it"
	case has("unknown escape"):
		problem = "unknown escape in double quotes; double the backslash, or use single quotes"
	case has("exceeded max depth"):
		problem = "values are nested far too deep"
	}
	b.report.Errorf(b.pos(line, column), "not valid YAML: %s", problem)
}

// mark reads a position from the decoder's private state: the library's own
// message has no column, and often names the line where the enclosing block began.
// It returns zeros if the library's layout has changed, which a test would show.
func mark(decoder *yaml.Decoder, holder, name string) (line, column int) {
	field := func(last string) int {
		value := reflect.ValueOf(decoder)
		for _, step := range []string{"parser", holder, name, last} {
			if value = reflect.Indirect(value); value.Kind() != reflect.Struct {
				return 0
			}
			value = value.FieldByName(step)
		}
		if !value.CanInt() {
			return 0
		}
		return int(value.Int()) + 1
	}
	return field("line"), field("column")
}
