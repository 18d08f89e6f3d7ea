package resttest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/aloft-run/aloft/internal/testenv"
)

// APISpec is a vendor's own description of its API, in Swagger 2.0 or OpenAPI 3. A Fleet whose Dialect has one fails
// its test at each request or reply that departs from it. Keep it in a package's variable, so that it is read once.
type APISpec struct {
	// File is JSON, YAML or a .tar.gz, among the corpus's specs. Without the corpus nothing is checked.
	File string
	// Root is the main file of an archive.
	Root string
	// Prefix is what the spec's paths have in front of the fake's.
	Prefix string
	// Exceptions maps a part of a problem's text to why the spec is wrong there.
	Exceptions map[string]string

	mu       sync.Mutex
	files    *specFiles
	paths    node
	compiled map[string]compiledSchema
}

type compiledSchema struct {
	*jsonschema.Schema
	source Fields
}

// Check returns the ways in which one exchange departs from the spec.
func (s *APISpec) Check(r *http.Request, body []byte, status int, reply []byte) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files == nil {
		file, found := testenv.FindCorpus("specs/" + s.File)
		if !found {
			return nil
		} else if err := s.load(file); err != nil {
			return []string{err.Error()}
		}
	}
	method := strings.ToLower(r.Method)
	template, inPath := s.route(method, s.Prefix+r.URL.EscapedPath())
	if template == "" {
		return s.unexcused(r.Method + " " + s.Prefix + r.URL.Path + ": the spec has no such operation")
	}
	item := s.files.at(s.paths, template)
	operation, name := s.files.at(item, method), r.Method+" "+template
	parameters := append(s.files.at(item, "parameters").items(), s.files.at(operation, "parameters").items()...)
	return slices.Concat(s.checkParameters(name, parameters, r, inPath), s.checkBody(name, operation, parameters, body),
		s.checkReply(name, operation, status, reply))
}

func (s *APISpec) load(file string) (err error) {
	if s.files, err = readSpecFiles(file); err != nil {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	s.paths, s.compiled = s.files.at(s.files.open(cmp.Or(s.Root, path.Base(file))), "paths"), map[string]compiledSchema{}
	return nil
}

// route returns the path of the spec that fits with the fewest parameters, and their values.
func (s *APISpec) route(method, requested string) (best string, values map[string]string) {
	segments := strings.Split(strings.Trim(requested, "/"), "/")
	for template := range s.paths.fields() {
		parts, found := strings.Split(strings.Trim(template, "/"), "/"), map[string]string{}
		fits := slices.EqualFunc(parts, segments, func(part, segment string) bool {
			if strings.HasPrefix(part, "{") {
				found[strings.Trim(part, "{}")] = segment
				return true
			}
			return part == segment
		})
		if fits && (best == "" || len(found) < len(values)) && s.files.at(s.paths, template).fields()[method] != nil {
			best, values = template, found
		}
	}
	return best, values
}

func (s *APISpec) checkParameters(name string, parameters []node, r *http.Request, inPath map[string]string) (problems []string) {
	query := r.URL.Query()
	for _, parameter := range parameters {
		parameter = s.files.at(parameter)
		key, in := Text(parameter.value, "name"), Text(parameter.value, "in")
		text, given := inPath[key]
		if in == "query" {
			text, given = query.Get(key), query.Has(key)
			query.Del(key)
		} else if in != "path" {
			continue
		}
		schema, where := s.files.at(parameter, "schema"), name+": parameter "+key
		if schema.value == nil { // Swagger 2.0
			schema = parameter
		}
		quoted, _ := json.Marshal(text) // a string always encodes
		switch {
		case !given && Text(parameter.value, "required") == "true":
			problems = append(problems, s.unexcused(where+" is missing")...)
		case given && (!json.Valid([]byte(text)) || len(s.validate(where, schema, true, []byte(text))) > 0):
			problems = append(problems, s.validate(where, schema, true, quoted)...)
		}
	}
	for key := range query {
		problems = append(problems, s.unexcused(name+": parameter "+key+" is not in the spec")...)
	}
	return problems
}

func (s *APISpec) checkBody(name string, operation node, parameters []node, body []byte) []string {
	described := s.files.at(operation, "requestBody")
	for _, parameter := range parameters {
		if parameter = s.files.at(parameter); Text(parameter.value, "in") == "body" {
			described = parameter
		}
	}
	switch schema := s.schemaOf(described); {
	case len(body) == 0 && Text(described.value, "required") == "true":
		return s.unexcused(name + ": request has no body")
	case len(body) == 0 || schema.value == nil && string(body) == "{}":
		return nil
	case schema.value == nil:
		return s.unexcused(name + ": request has a body, and the spec has none")
	default:
		return s.validate(name+": request", schema, true, body)
	}
}

// checkReply lets an error pass that the spec does not list, as no spec lists them all.
func (s *APISpec) checkReply(name string, operation node, status int, reply []byte) []string {
	code, where := strconv.Itoa(status), fmt.Sprintf("%s: reply %d", name, status)
	described := s.files.at(operation, "responses", code)
	if described.value == nil {
		described = s.files.at(operation, "responses", code[:1]+"XX")
	}
	if described.value == nil && status < http.StatusBadRequest {
		return s.unexcused(where + " is not in the spec")
	} else if described.value == nil {
		described = s.files.at(operation, "responses", "default")
	}
	if schema := s.schemaOf(described); schema.value != nil {
		return s.validate(where, schema, false, reply)
	}
	return nil
}

// schemaOf finds the schema of a body. Its references are left to specFiles.schema.
func (s *APISpec) schemaOf(described node) node {
	if content := s.files.at(described, "content", "application/json"); content.value != nil {
		described = content
	}
	return node{described.file, described.fields()["schema"]}
}

func (s *APISpec) validate(where string, schema node, isRequest bool, text []byte) (problems []string) {
	compiled, known := s.compiled[where]
	if !known {
		compiled.source = s.files.schema(schema, isRequest, nil)
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(jsonschema.Draft7) // its own schema is the quickest to check against
		err := compiler.AddResource("urn:spec", compiled.source)
		if err == nil {
			compiled.Schema, err = compiler.Compile("urn:spec")
		}
		if err != nil {
			return s.unexcused(fmt.Sprintf("%s has a schema that cannot be used: %v", where, err))
		}
		s.compiled[where] = compiled
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return s.unexcused(where + " is not JSON")
	}
	for _, field := range unknownFields(value, []Fields{compiled.source}, "") {
		problems = append(problems, s.unexcused(where+" "+field+" is not in the spec")...)
	}
	if failure, failed := compiled.Validate(value).(*jsonschema.ValidationError); failed { //nolint:errorlint // it is never wrapped
		problems = append(problems, s.explain(where, value, failure)...)
	}
	return problems
}

// explain gives a line to each cause of a failure. It is enough that one of several alternatives is excused.
func (s *APISpec) explain(where string, value any, failure *jsonschema.ValidationError) (problems []string) {
	if len(failure.Causes) == 0 {
		return s.unexcused(fmt.Sprintf("%s /%s: %s (it is %.80s)", where, strings.Join(failure.InstanceLocation, "/"),
			failure.ErrorKind.LocalizedString(message.NewPrinter(language.English)), Text(value, failure.InstanceLocation...)))
	}
	_, alternatives := failure.ErrorKind.(*kind.AnyOf)
	for _, cause := range failure.Causes {
		more := s.explain(where, value, cause)
		if alternatives && len(more) == 0 {
			return nil
		}
		problems = append(problems, more...)
	}
	return problems
}

func (s *APISpec) unexcused(problem string) []string {
	for part := range s.Exceptions {
		if strings.Contains(problem, part) {
			return nil
		}
	}
	if strings.HasSuffix(problem, "(it is "+futureState+")") {
		return nil
	}
	return []string{problem}
}
