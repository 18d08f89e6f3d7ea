package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"reflect"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

func (s *Server) schemaHandler() func(http.ResponseWriter, *http.Request, requester) {
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(openAPI(s.Version)) })
	return func(w http.ResponseWriter, _ *http.Request, _ requester) {
		if text, err := document(); err != nil {
			refuse(w, err)
		} else {
			writeJSON(w, http.StatusOK, json.RawMessage(text))
		}
	}
}

// schemas describes Go types in an OpenAPI document.
type schemas struct{ huma.Registry }

func (s schemas) of(t reflect.Type) *huma.Schema { return s.Schema(t, true, "") }

// schemaName tells apart types of the same name in different packages.
func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if pkg := path.Base(t.PkgPath()); pkg != "api" && pkg != "." {
		return pkg + "." + huma.DefaultSchemaNamer(t, hint)
	}
	return huma.DefaultSchemaNamer(t, hint)
}

func content(kind string, schema *huma.Schema) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{kind: {Schema: schema}}
}

func (s schemas) responses(result *huma.Schema) map[string]*huma.Response {
	object := func(name string, value *huma.Schema) map[string]*huma.MediaType {
		return content("application/json", &huma.Schema{
			Type: "object", Required: []string{name}, Properties: map[string]*huma.Schema{name: value},
		})
	}
	return map[string]*huma.Response{
		"200":     {Description: "It succeeded.", Content: object("result", result)},
		"default": {Description: "It was refused, or it failed.", Content: object("error", s.of(reflect.TypeFor[errcode.Error]()))},
	}
}

func (s schemas) operation(op *api.Operation) *huma.Operation {
	body := &huma.Schema{Type: "object", Properties: maps.Clone(s.Schema(reflect.TypeFor[protocol.Envelope](), false, "").Properties)}
	body.Properties["request"] = s.of(op.Request)
	if !op.TakesFiles {
		delete(body.Properties, "files")
	}
	group, _, _ := strings.Cut(op.Name, "/")
	described := &huma.Operation{
		OperationID: strings.ReplaceAll(op.Name, "/", "-"), Summary: op.Summary, Tags: []string{group},
		Description: fmt.Sprintf("It needs the role %s or above.", op.Role),
		RequestBody: &huma.RequestBody{Content: content("application/json", body)}, Responses: s.responses(s.of(op.Result)),
	}
	success, text := described.Responses["200"].Content, &huma.Schema{Type: "string"}
	success[protocol.FrameStream] = &huma.MediaType{Schema: s.of(reflect.TypeFor[protocol.Frame]())}
	if op.Streams {
		success["application/octet-stream"] = &huma.MediaType{Schema: text}
	} else {
		delete(body.Properties, "skip")
	}
	if op.Effect == api.LongRunning {
		described.Description += " It carries on if the client leaves."
		described.Parameters = []*huma.Param{
			{
				Name: protocol.RequestIDHeader, In: "header", Schema: text, Description: "The request's ID. Sending it again follows the same request.",
			},
			{Name: "Prefer", In: "header", Schema: text, Description: protocol.PreferAsync + " returns the request's ID at once."},
		}
		described.Responses["202"] = &huma.Response{
			Description: "It was accepted.", Content: content("application/json", success[protocol.FrameStream].Schema),
		}
	}
	return described
}

func openAPI(version string) *huma.OpenAPI {
	s, text := schemas{huma.NewMapRegistry("#/components/schemas/", schemaName)}, &huma.Schema{Type: "string"}
	tunnel := s.responses(nil)
	delete(tunnel, "200")
	tunnel["101"] = &huma.Response{Description: "The WebSocket is open."}
	paths := map[string]*huma.PathItem{
		protocol.HealthPath: {Get: &huma.Operation{
			OperationID: "health", Summary: "Say whether the server takes requests", Security: []map[string][]string{{}},
			Responses: map[string]*huma.Response{
				"default": {Description: "200 if it does, and else 503.",
					Content: content("application/json", s.of(reflect.TypeFor[protocol.Health]()))},
			},
		}},
		protocol.UploadsPath: {Post: &huma.Operation{
			OperationID: "upload", Summary: "Store a tar archive, and return its snapshot's ID", Tags: []string{"uploads"},
			Parameters: []*huma.Param{
				{Name: "source", In: "query", Schema: text, Description: "What the caller calls the tree."},
				{Name: "base", In: "query", Schema: text, Description: "The snapshot that holds the files that are marked as unchanged."},
			},
			RequestBody: &huma.RequestBody{Required: true, Content: content("application/x-tar", text)}, Responses: s.responses(text),
		}},
		protocol.TunnelPath: {Get: &huma.Operation{
			OperationID: "tunnel", Summary: "Open a WebSocket to a node's SSH server", Tags: []string{"clusters"}, Responses: tunnel,
			Parameters: []*huma.Param{{Name: "host", In: "query", Required: true, Schema: text, Description: "CLUSTER, or CLUSTER-workerN."}},
		}},
	}
	for _, op := range api.Operations() {
		paths[protocol.Prefix+op.Name] = &huma.PathItem{Post: s.operation(op)}
	}
	return &huma.OpenAPI{
		OpenAPI: "3.1.0", Info: &huma.Info{Title: "aloft", Version: version}, Paths: paths, Security: []map[string][]string{{"token": {}}},
		Components: &huma.Components{
			Schemas: s.Registry, SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
		},
	}
}
