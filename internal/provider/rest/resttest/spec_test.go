package resttest

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

const openAPI = `
openapi: 3.0.0
paths:
  /v1/boxes/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: integer}}]
    put:
      parameters: [{name: force, in: query, schema: {type: boolean}}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Box'}}}}
      responses:
        200: {content: {application/json: {schema: {$ref: '#/components/schemas/Box'}}}}
components:
  schemas:
    Box:
      allOf:
        - {type: object, required: [name], properties: {name: {type: string, maxLength: 3}}}
        - properties: {inner: {$ref: '#/components/schemas/Box'}, size: {type: integer, nullable: true}, old: {enum: [a]}}
`

const swagger = `{"swagger": "2.0", "paths": {"/v1/boxes/{id}": {"put": {
  "parameters": [{"name": "id", "in": "path", "required": true, "type": "integer"}, {"name": "force", "in": "query", "type": "boolean"},
    {"name": "body", "in": "body", "required": true, "schema": {"$ref": "#/definitions/Box"}}],
  "responses": {"200": {"schema": {"$ref": "#/definitions/Box"}}}}}},
  "definitions": {"Box": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string", "maxLength": 3},
    "inner": {"$ref": "#/definitions/Box"}, "size": {"type": ["integer", "null"]}, "old": {"enum": ["a"]}}}}}`

func TestEachDepartureFromASpecIsFound(t *testing.T) {
	const good = `{"name": "a", "size": null, "inner": {"name": "b"}}`
	for name, text := range map[string]string{"spec.yaml": openAPI, "spec.json": swagger} {
		file := filepath.Join(t.TempDir(), name)
		spec := &APISpec{Prefix: "/v1", Exceptions: map[string]string{"request /old": "it takes more than the spec says"}}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		} else if err := spec.load(file); err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			target, body string
			status       int
			reply, want  string
		}{
			{"/boxes/1?force=true", good, 200, `{}`, ""},
			{"/boxes/1", `{"name": "a", "old": "b"}`, 429, `{"any": 1}`, ""},
			{"/crates/1", good, 200, good, "no such operation"},
			{"/boxes/one", good, 200, good, "parameter id"},
			{"/boxes/1?force=maybe", good, 200, good, "parameter force"},
			{"/boxes/1?page=1", good, 200, good, "parameter page is not in the spec"},
			{"/boxes/1", "", 200, good, "request has no body"},
			{"/boxes/1", `{}`, 200, good, "missing property 'name'"},
			{"/boxes/1", `{"name": "long"}`, 200, good, "request /name: maxLength"},
			{"/boxes/1", `{"name": "a", "colour": 1}`, 200, good, "request /colour is not in the spec"},
			{"/boxes/1", good, 201, good, "reply 201 is not in the spec"},
			{"/boxes/1", good, 200, `{"size": "1"}`, "reply 200 /size"},
			{"/boxes/1", good, 200, `{"old": "b"}`, "reply 200 /old"},
			{"/boxes/1", good, 200, `{"region": "a"}`, "reply 200 /region is not in the spec"},
		} {
			req := httptest.NewRequestWithContext(t.Context(), "PUT", c.target, nil)
			got := strings.Join(spec.Check(req, []byte(c.body), c.status, []byte(c.reply)), "\n")
			if !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("%s: %+v gave %q", name, c, got)
			}
		}
	}
}

func TestReferencesAreFollowedThroughAnArchive(t *testing.T) {
	spec := &APISpec{File: "digitalocean.tar.gz", Root: "specification/DigitalOcean-public.v2.yaml"}
	testenv.Corpus(t, "specs/"+spec.File)
	req := httptest.NewRequestWithContext(t.Context(), "GET", "/v2/droplets", nil)
	got := spec.Check(req, nil, 200, []byte(`{"droplets": [{"id": 1, "region": {"slug": 2}}]}`))
	if len(got) != 1 || !strings.Contains(got[0], "/droplets/0/region/slug") {
		t.Errorf("got %q", got)
	}
}
