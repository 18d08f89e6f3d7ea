package upgrade_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// names is a set of things that users' scripts may depend on.
type names map[string]bool

// expectKept fails for each name that is gone, unless CHANGELOG.md has that name in backticks.
func expectKept(t *testing.T, kind string, before, after names) {
	t.Helper()
	if len(before) == 0 {
		t.Errorf("the release has no %s, so nothing was compared", kind)
	}
	if err := checkKept(t, kind, before, after); err != nil {
		t.Error(err)
	}
}

// awaitKept is expectKept for what a server shows of work that is under way. A replica or a worker is not
// ready while the new server upgrades its agent, and the fields that only a ready one has are missing for that moment.
func awaitKept(t *testing.T, kind string, before names, look func() names) {
	t.Helper()
	var after names
	testenv.Eventually(t, time.Minute, func() error {
		after = look()
		return checkKept(t, kind, before, after)
	})
	expectKept(t, kind, before, after)
}

func checkKept(t *testing.T, kind string, before, after names) error {
	changelog := read(t, filepath.Join(testenv.Root(), "CHANGELOG.md"))
	gone := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(name string) bool {
		return !before[name] || after[name] || strings.Contains(changelog, "`"+name+"`")
	})
	if len(gone) == 0 {
		return nil
	}
	return fmt.Errorf("%d of the %s are gone, and CHANGELOG.md does not say so:\n%s",
		len(gone), kind, strings.Join(gone[:min(len(gone), 20)], "\n"))
}

var (
	flagLine = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)
	quoted   = regexp.MustCompile("`([^`]+)`")
)

func flagsIn(command, help string) names {
	flags := names{}
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		flags[command+" "+match[2]] = true
		if match[1] != "" {
			flags[command+" "+match[1]+" for "+match[2]] = true
		}
	}
	return flags
}

func TestEveryCommandAndFlagIsKept(t *testing.T) {
	t.Parallel()
	u, before, after := testenv.NewUser(t), names{}, names{}
	for _, section := range strings.Split(read(t, released(t, "docs/reference/commands.md")), "\n## ")[1:] {
		command, reference, _ := strings.Cut(section, "\n")
		before[command] = true
		maps.Copy(before, flagsIn(command, reference))
		// An unknown subcommand may get the help of its parent.
		if help := u.Run(append(strings.Fields(command)[1:], "--help")...).Stdout; strings.Contains(help, "\n  "+command+" ") {
			after[command] = true
			maps.Copy(after, flagsIn(command, help))
		}
	}
	expectKept(t, "commands and flags", before, after)
}

func TestEveryConfigKeyIsKept(t *testing.T) {
	t.Parallel()
	keysIn := func(page string) names {
		keys := names{}
		for line := range strings.Lines(read(t, page)) {
			if strings.HasPrefix(line, "| `") {
				words := quoted.FindAllStringSubmatch(line, -1)
				for _, key := range words[1:] {
					keys[words[0][1]+"."+key[1]] = true
				}
			}
		}
		return keys
	}
	const page = "docs/reference/config-keys.md"
	expectKept(t, "config keys", keysIn(released(t, page)), keysIn(filepath.Join(testenv.Root(), page)))
}

// schema is the part of JSON Schema that names fields.
type schema struct {
	Ref                 string `json:"$ref"`
	Type                json.RawMessage
	Properties          map[string]*schema
	Items               *schema
	AnyOf, OneOf, AllOf []*schema
	Defs                map[string]*schema `json:"$defs"`
	Definitions         map[string]*schema
	// Additional is a schema, or true or false.
	Additional json.RawMessage `json:"additionalProperties"`
}

// UnmarshalJSON also takes the schemas true and false.
func (s *schema) UnmarshalJSON(text []byte) error {
	type plain schema
	if text[0] != '{' {
		return nil
	}
	return json.Unmarshal(text, (*plain)(s))
}

// addFields adds the path of each field, with each type that the field may have. The schemas in defined are those not yet entered.
func (s *schema) addFields(fields names, path string, defined map[string]*schema) {
	if s == nil {
		return
	}
	if s.Ref != "" {
		rest := maps.Clone(defined)
		delete(rest, filepath.Base(s.Ref))
		defined[filepath.Base(s.Ref)].addFields(fields, path, rest)
	}
	fields[path] = true
	for _, kind := range regexp.MustCompile(`\w+`).FindAllString(string(s.Type), -1) {
		if kind != "null" {
			fields[path+" as "+kind] = true
		}
	}
	for name, field := range s.Properties {
		field.addFields(fields, path+"."+name, defined)
	}
	s.Items.addFields(fields, path+"[]", defined)
	var values *schema
	if json.Unmarshal(s.Additional, &values) == nil && strings.HasPrefix(string(s.Additional), "{") {
		values.addFields(fields, path+".*", defined)
	}
	for _, choice := range slices.Concat(s.AnyOf, s.OneOf, s.AllOf) {
		choice.addFields(fields, path, defined)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in: %.500s", err, text)
	}
	return value
}

func TestEveryTaskFieldIsKept(t *testing.T) {
	t.Parallel()
	fieldsIn := func(path string) names {
		fields, root := names{}, decode[schema](t, read(t, path))
		defined := map[string]*schema{}
		maps.Copy(defined, root.Defs)
		maps.Copy(defined, root.Definitions)
		root.addFields(fields, "task", defined)
		return fields
	}
	const file = "docs/task.schema.json"
	expectKept(t, "task fields", fieldsIn(released(t, file)), fieldsIn(filepath.Join(testenv.Root(), file)))
}

func get(t *testing.T, url, token string) (status int, body string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil) // the URL is the test's own
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// served lists a server's routes with the fields of their requests and replies, its other pages, and its metrics.
func served(t *testing.T, server *testenv.APIServer) names {
	type body struct {
		Content map[string]struct{ Schema *schema }
	}
	_, text := get(t, server.Endpoint+"/api/v1/openapi.json", server.Token)
	api := decode[struct {
		Paths map[string]map[string]struct {
			RequestBody body
			Responses   map[string]body
		}
		Components struct{ Schemas map[string]*schema }
	}](t, text)
	all := names{}
	if len(api.Paths) == 0 {
		t.Errorf("the server describes no route: %s", text)
	}
	for path, methods := range api.Paths {
		for method, operation := range methods {
			route := strings.ToUpper(method) + " " + path
			all[route] = true
			operation.RequestBody.Content["application/json"].Schema.addFields(all, route+" body", api.Components.Schemas)
			operation.Responses["200"].Content["application/json"].Schema.addFields(all, route+" reply", api.Components.Schemas)
		}
	}
	for _, page := range []string{"/api/v1/health", "/auth/sign-in", "/dashboard", "/metrics"} {
		status, text := get(t, server.Endpoint+page, server.Token)
		all["GET "+page] = status < http.StatusBadRequest
		for _, metric := range regexp.MustCompile(`(?m)^# TYPE (aloft_\w+)`).FindAllStringSubmatch(text, -1) {
			all[metric[1]] = true
		}
	}
	return all
}

// printed lists the fields, and their types, in what some commands print with -o json.
func printed(t *testing.T, u *testenv.User, commands ...string) names {
	t.Helper()
	all := names{}
	var add func(path string, value any)
	add = func(path string, value any) {
		all[path] = true
		switch value := value.(type) {
		case map[string]any:
			for name, field := range value {
				add(path+"."+name, field)
			}
		case []any:
			for _, item := range value {
				add(path+"[]", item)
			}
		case nil:
		default:
			all[fmt.Sprintf("%s as %T", path, value)] = true
		}
	}
	for _, command := range commands {
		add(command+" ", decode[any](t, u.Must(append(strings.Fields(command), "-o", "json")...)))
	}
	return all
}
