package gcp_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// description is one of Google's discovery documents.
type description struct {
	resource
	ServicePath string
	Parameters  map[string]schema
	Schemas     map[string]schema
}

type resource struct {
	Methods   map[string]method
	Resources map[string]resource
}

type method struct {
	ID, HTTPMethod, Path, FlatPath string
	Parameters                     map[string]schema
	Request, Response              *schema

	// route is a pattern for path.Match.
	route   string
	slashes int
	api     *description
}

type schema struct {
	Ref                         string `json:"$ref"`
	Type, Location, Pattern     string
	Enum                        []string
	Items, AdditionalProperties *schema
	Properties                  map[string]schema
}

// googleAPI holds every method of Compute Engine, the TPU API, IAM, Cloud Storage and Resource Manager.
type googleAPI []*method

var described struct {
	sync.Once
	api googleAPI
}

func describedAPI(t *testing.T) googleAPI {
	dir := filepath.Dir(testenv.Server(t, "google-apis", "storage-api.json"))
	described.Do(func() {
		for _, name := range []string{"compute-api.json", "tpu-api.json", "iam-api.json", "storage-api.json", "cloudresourcemanager-api.json"} {
			var api description
			data, err := os.ReadFile(filepath.Join(dir, name))
			if err != nil || json.Unmarshal(data, &api) != nil {
				t.Errorf("%s is no discovery document: %v", name, err)
			}
			described.api.add(&api, api.resource)
		}
	})
	return described.api
}

var variable = regexp.MustCompile(`\{\+?\w+\}`)

// isFor lets no variable stand for a colon, which begins a verb.
func (m *method) isFor(req *http.Request) bool {
	if m.HTTPMethod != req.Method || strings.Contains(m.route, ":") != strings.Contains(req.URL.Path, ":") {
		return false
	}
	fits, _ := path.Match(m.route, req.URL.Path)
	return fits
}

func (g *googleAPI) add(api *description, r resource) {
	for _, m := range r.Methods {
		m.api, m.route = api, variable.ReplaceAllString("/"+api.ServicePath+cmp.Or(m.FlatPath, m.Path), "*")
		m.slashes = strings.Count(m.route, "/")
		*g = append(*g, &m)
	}
	for _, inner := range r.Resources {
		g.add(api, inner)
	}
}

// check returns the method that a request calls, or how the request departs from Google's description.
func (g googleAPI) check(req *http.Request, body []byte) (method, error) {
	slashes := strings.Count(req.URL.Path, "/")
	i := slices.IndexFunc(g, func(m *method) bool { return m.slashes == slashes && m.isFor(req) })
	if i < 0 {
		return method{}, fmt.Errorf("there is no method %s %s", req.Method, req.URL.Path)
	}
	m := *g[i]
	for name := range req.URL.Query() {
		if m.Parameters[name].Location != "query" && m.api.Parameters[name].Location != "query" {
			return m, fmt.Errorf("%s has no parameter %s", m.ID, name)
		}
	}
	if len(body) == 0 {
		return m, nil
	} else if m.Request == nil {
		return m, fmt.Errorf("%s takes no body", m.ID)
	}
	return m, m.api.conforms(m.ID, body, *m.Request)
}

func (d *description) conforms(at string, value json.RawMessage, s schema) error {
	if s.Ref != "" {
		s = d.Schemas[s.Ref]
	}
	var (
		fields map[string]json.RawMessage
		items  []json.RawMessage
		text   string
	)
	target := map[string]any{
		"object": &fields, "array": &items, "string": &text, "boolean": new(bool), "integer": new(int),
		"number": new(float64),
	}[s.Type]
	if err := json.Unmarshal(value, target); err != nil {
		return fmt.Errorf("%s must be of type %s: %w", at, s.Type, err)
	}
	if s.Type == "string" && (s.Enum != nil && !slices.Contains(s.Enum, text) ||
		s.Pattern != "" && !regexp.MustCompile("^(?:"+s.Pattern+")$").MatchString(text)) {
		return fmt.Errorf("%s cannot be %q", at, text)
	}
	for name, field := range fields {
		inner, known := s.Properties[name]
		if !known && s.AdditionalProperties == nil {
			return fmt.Errorf("%s has no field %s", at, name)
		} else if !known {
			inner = *s.AdditionalProperties
		}
		if err := d.conforms(at+"."+name, field, inner); err != nil {
			return err
		}
	}
	for _, item := range items {
		if err := d.conforms(at+"[]", item, *s.Items); err != nil {
			return err
		}
	}
	return nil
}

func TestTheCheckCanFail(t *testing.T) {
	const instances = "/compute/v1/projects/p/zones/z/instances"
	for complaint, request := range map[string][2]string{
		"no method":       {instances + "/a/halt", ""},
		"no parameter":    {instances + "?token=1", ""},
		"no field size":   {instances, `{"disks": [{"size": 1}]}`},
		`cannot be "spot`: {instances, `{"scheduling": {"provisioningModel": "spot"}}`},
		"of type string":  {instances, `{"disks": [{"initializeParams": {"diskSizeGb": 1}}]}`},
	} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, request[0], nil)
		if _, err := describedAPI(t).check(req, []byte(request[1])); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%q gave %v, want %q", request, err, complaint)
		}
	}
}
