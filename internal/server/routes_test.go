package server

import (
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// hers names each thing that alice owns, and marker is in all of them that is private.
const hers, marker = "things-of-alice-0", "private-to-alice"

// giveAliceOneOfEverything needs a line for each new api.Kind.
func (f *fixture) giveAliceOneOfEverything() api.Account {
	ctx := f.t.Context()
	alice := must(f.Service.AddUser(ctx, api.Call{}, api.AddUserRequest{Name: "alice"}, nil))
	must(f.Service.Accounts.Mint(ctx, auth.Grant{UserID: alice.ID, Label: marker}))
	c := &store.Cluster{
		Name: hers, ID: "1", CloudName: "c1", OwnerID: alice.ID, OwnerName: alice.Name, Workspace: "default",
		Status: store.Up, StatusReason: marker,
		LastUse: marker, CreationCommand: marker, CreationYAML: marker, Nodes: []provider.Node{{IP: marker}}, Updated: time.Now(),
		Request: provider.Request{NumNodes: 1, Resources: task.Resources{Labels: map[string]string{"a": marker}}},
	}
	hidden := &store.Cluster{Name: marker, ID: "2", CloudName: "c2", OwnerID: alice.ID, Workspace: "hers", Updated: time.Now()}
	volume := store.Volume{OwnerID: alice.ID}
	volume.Name = hers
	for _, err := range []error{
		f.state.AddCluster(ctx, c, store.Keys{}),
		f.state.AddCluster(ctx, hidden, store.Keys{}),
		f.state.StartUsage(ctx, c, time.Now()),
		f.state.AddEvent(ctx, c, event.Event{Time: time.Now(), Text: marker}),
		f.state.AddRequest(ctx, store.Request{ID: hers, UserID: alice.ID, Targets: []string{marker}, Server: "elsewhere"}, []byte(marker)),
		f.state.AddVolume(ctx, volume),
		f.state.AddService(ctx, store.Service{Name: hers, ServerOwner: "elsewhere", OwnerID: alice.ID, Workspace: "default"}),
		f.state.SaveBucket(ctx, store.Bucket{URI: hers, OwnerID: alice.ID, LastUse: marker}),
	} {
		if err != nil {
			f.t.Fatal(err)
		}
	}
	return alice
}

// aimAtAlice fills a request so that it asks for all that it can of hers.
func aimAtAlice(request reflect.Value) {
	for field, value := range request.Fields() {
		switch {
		case field.Anonymous && value.Kind() == reflect.Struct:
			aimAtAlice(value)
		case field.Name == "User":
			value.SetString("alice")
		case slices.Contains([]string{"AllUsers", "Ended"}, field.Name):
			value.SetBool(true)
		case value.Kind() == reflect.String && slices.Contains([]string{"Cluster", "Host", "ID", "Name"}, field.Name):
			value.SetString(hers)
		case value.Type() == reflect.TypeFor[[]string]() && slices.Contains([]string{"Clusters", "Names", "URIs"}, field.Name):
			value.Set(reflect.ValueOf([]string{hers}))
		}
	}
}

// walk asks a route for alice's things as nobody, and with the token of each role.
func (f *fixture) walk(r route, op *api.Operation, secrets map[auth.Role]string) {
	method, path, hasMethod := strings.Cut(r.pattern, " ")
	if !hasMethod {
		method, path = http.MethodGet, r.pattern
	}
	body, targeted := "", false
	if op != nil {
		in := op.NewInvocation()
		aimAtAlice(reflect.ValueOf(in.Request).Elem())
		body = string(must(json.Marshal(protocol.Body{Request: must(json.Marshal(in.Request))})))
		if request, ok := in.Request.(api.Targeted); ok {
			targeted = len(request.Targets()) > 0
		}
	}
	ask := func(secret string) (int, string) {
		return f.visit(plain(), method, path+"?host="+hers, strings.NewReader(body), "Authorization", "Bearer "+secret)
	}

	for _, secret := range []string{"", auth.NewSecret()} {
		if status, text := ask(secret); r.public == nil && status != http.StatusUnauthorized && !strings.Contains(text, "/auth/sign-in?next=") {
			f.t.Errorf("nobody got %d from %s: %s", status, r.pattern, text)
		}
	}
	for role, secret := range secrets {
		status, text := ask(secret)
		tooLow := op != nil && slices.Index(auth.Roles(), role) < slices.Index(auth.Roles(), op.Role)
		changes := op != nil && op.Effect == api.LongRunning || path == protocol.UploadsPath
		enters := path == protocol.TunnelPath || op != nil && op.Name == "clusters/access"
		if mustRefuse := tooLow || targeted || enters || changes && role == auth.Viewer; mustRefuse && status != http.StatusForbidden {
			f.t.Errorf("a %s got %d from %s: %s", role, status, r.pattern, text)
		}
		if strings.Contains(text, marker) {
			f.t.Errorf("%s told a %s what is private: %s", r.pattern, role, text)
		}
	}
}

func TestEveryRouteAsNobodyAViewerAndAnotherUser(t *testing.T) {
	t.Parallel()
	f := start(t, "workspaces: {hers: {private: true, allowed_users: [alice]}}")
	alice := f.giveAliceOneOfEverything()
	secrets := map[auth.Role]string{auth.Viewer: f.member("vi", auth.Viewer).Secret, auth.User: f.member("bob", auth.User).Secret}
	before := must(f.state.Clusters(t.Context()))

	operations := map[string]*api.Operation{}
	for _, op := range api.Operations() {
		operations[protocol.Prefix+op.Name] = op
	}
	for _, r := range f.routes() {
		_, path, _ := strings.Cut(r.pattern, " ")
		f.walk(r, operations[path], secrets)
		if r.public != nil && path != protocol.HealthPath && !strings.HasPrefix(path, "/auth/") {
			t.Errorf("%s is open to anyone", path)
		}
	}
	if after := must(f.state.Clusters(t.Context())); !reflect.DeepEqual(before, after) ||
		len(must(f.state.Tokens(t.Context(), alice.ID))) != 1 {
		t.Error("alice's things have changed")
	}
	if _, text := f.post(secrets[auth.Viewer], "clusters/status", `{"request": {"all_users": true}}`); !strings.Contains(text, hers) {
		t.Errorf("a viewer cannot see who runs what: %s", text)
	}
	own := must(f.Service.Accounts.Mint(t.Context(), auth.Grant{UserID: alice.ID})).Secret
	if _, text := f.post(own, "clusters/status", ""); strings.Count(text, marker) < 6 {
		t.Errorf("alice cannot see her own: %s", text)
	}
	// The history outlives the record, and is still hers.
	_ = f.state.RemoveCluster(t.Context(), must(f.state.Cluster(t.Context(), hers)))
	for secret, want := range map[string]int{own: http.StatusOK, secrets[auth.User]: http.StatusForbidden} {
		if status, text := f.post(secret, "clusters/history", `{"request": {"cluster": "`+hers+`"}}`); status != want {
			t.Errorf("the history of a cluster that is gone: %d %s", status, text)
		}
	}
	trail := must(f.state.AuditTrail(t.Context(), "bob", time.Time{}, 1000))
	if !slices.ContainsFunc(trail, func(e store.AuditEntry) bool {
		return e.Action == "clusters/down" && e.Targets == hers && e.Outcome == "refused" && e.Address == "127.0.0.1"
	}) {
		t.Errorf("bob's attempt is not on the trail: %+v", trail)
	}
	_, metrics := f.visit(plain(), http.MethodGet, "/metrics", nil, "Authorization", "Bearer "+secrets[auth.Viewer])
	if want := `aloft_http_requests_total{code="403",route="POST /api/v1/clusters/down"} 2`; !strings.Contains(metrics, want) {
		t.Errorf("the metrics lack %s", want)
	}
}
