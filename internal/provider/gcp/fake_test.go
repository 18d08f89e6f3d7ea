package gcp_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// fake is Compute Engine and the TPU API. Each request, and each of its replies, must fit Google's description.
type fake struct {
	t     *testing.T
	world *vmtest.World
	api   googleAPI

	mu       sync.Mutex
	machines map[string]*machine
	// objects are the firewall rules, placement policies and networks, by path.
	objects map[string]string
	// refusals maps the start of a zone's name to the code and message with which creates fail there.
	refusals   map[string][2]string
	operations map[string]string
	creates    []string
	// queue holds the queued resources by name. queueState is the state that new ones stay in.
	queue      map[string]*request
	queueState string
	// networkQuota, if set, is the most networks that there can be.
	networkQuota int
	// booted has every host that there has been.
	booted []*vmtest.VM
	serial int
	// accounts are the emails of the service accounts that were made. noIAM denies the user all rights over accounts and policies.
	accounts []string
	noIAM    bool
	// tpuRole means that the default account may manage TPUs. As in an organisation made since May 2024, it has no other role.
	tpuRole bool
	// wholePages makes a list of instances one page, of those that its filter asks for.
	wholePages bool
	extras
}

type machine struct {
	hosts                []*vmtest.VM
	id                   int
	zone, tpuType, state string
	// account is the email of its service account, and policy the JSON of its own IAM policy.
	account, policy string
	labels          json.RawMessage
	made            time.Time
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := &fake{
		t: t, world: w, api: describedAPI(t),
		machines: map[string]*machine{}, objects: map[string]string{}, refusals: map[string][2]string{}, operations: map[string]string{},
		queue: map[string]*request{}, tpuRole: true, extras: extras{resizes: map[string]*resize{}, calls: map[string]int{}},
	}
	endpoint := w.Serve(f)
	w.User.Vars["ALOFT_GCP_URL"], w.User.Vars["ALOFT_GCP_METADATA_URL"] = endpoint, endpoint
	w.User.Write("~/.config/gcloud/application_default_credentials.json",
		`{"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c", "token_uri": "`+endpoint+`/token"}`)
	w.User.Write("~/.config/gcloud/configurations/config_default", "\ufeff[compute]\r\nproject = wrong\r\n[core]\r\nproject = research\r\n")
	return f
}

func (f *fake) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	f.obeyShutdowns()
	f.fillResizes()
	switch {
	case strings.HasSuffix(req.URL.Path, "/default/token") && req.Header.Get("Metadata-Flavor") == "Google":
		fmt.Fprint(w, `{"access_token": "granted to a node", "expires_in": 3600}`)
		return
	case req.URL.Path == "/token":
		fmt.Fprint(w, `{"access_token": "granted", "expires_in": 3600}`)
		return
	case strings.HasSuffix(req.URL.Path, "/instance/preempted"):
		fmt.Fprint(w, "FALSE")
		return
	case f.rate != nil && !f.rate.Take():
		f.calls["throttled"]++
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, throttled)
		return
	}
	body, _ := io.ReadAll(req.Body)
	m, err := f.api.check(req, body)
	isSignedIn := strings.HasPrefix(req.Header.Get("Authorization"), "Bearer granted")
	if err != nil || !isSignedIn || !strings.Contains(req.URL.Path, "/projects/research") && !strings.HasPrefix(m.ID, "storage.") {
		f.t.Errorf("%s %s is not valid, or not ours: %v", req.Method, req.URL, err)
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	status, reply := f.answer(strings.TrimPrefix(m.ID, "compute."), req, body)
	if status != http.StatusOK {
		reply = fmt.Sprintf(`{"error": {"code": %d, "message": %q}}`, status, cmp.Or(reply, http.StatusText(status)))
	} else if err := m.api.conforms("the reply to "+m.ID, []byte(reply), *m.Response); err != nil {
		f.t.Error(err)
	}
	w.WriteHeader(status)
	fmt.Fprint(w, reply)
}

var inZone = regexp.MustCompile(`/(?:zones|locations)/([^/]+)(?:/(?:instances|nodes)/([^/:]+))?`)

func (f *fake) answer(method string, req *http.Request, body []byte) (int, string) {
	var zone, name string
	if match := inZone.FindStringSubmatch(req.URL.Path); match != nil {
		zone, name = match[1], match[2]
	}
	f.calls[method]++
	if status, reply := f.answerExtras(method, zone, req, body); status != 0 {
		return status, reply
	}
	isTPU := strings.HasPrefix(method, "tpu.")
	collection, verb, _ := strings.Cut(strings.TrimPrefix(method, "tpu.projects.locations."), ".")
	switch {
	case isFromNode(req) && !f.endsItself(verb, name, isTPU):
		return answerNode(verb, f.mayEnd(name, isTPU), body)
	case strings.Contains(strings.ToLower(method), "iam"):
		return f.answerIAM(path.Ext(method)[1:], req, f.machines[name], body)
	case collection == "projects":
		return http.StatusOK, `{"name": "research"}`
	case collection == "networks" && verb == "list":
		return http.StatusOK, f.listNetworks()
	case collection == "subnetworks" && verb == "list":
		return http.StatusOK, `{"kind": "compute#subnetworkList", "items": [{"name": "other", "network": "global/networks/other",
			"selfLink": "other"},
			{"name": "default", "ipCidrRange": "192.168.3.0/24", "network": "https://g/projects/research/global/networks/default",
				"selfLink": "https://g/projects/research/regions/r/subnetworks/default"}]}`
	case strings.HasSuffix(strings.ToLower(collection), "operations"):
		return http.StatusOK, f.operations[path.Base(req.URL.Path)]
	case collection == "queuedResources":
		return f.answerQueue(verb, zone, req, body)
	case slices.Contains([]string{"firewalls", "resourcePolicies", "networks", "subnetworks", "instanceTemplates", "instanceGroupManagers"},
		collection):
		return f.object(verb, req.URL.Path, body)
	case method == "instances.list" && f.wholePages:
		return http.StatusOK, f.listWhole(req.URL.Query().Get("filter"))
	case verb == "list" || verb == "aggregatedList":
		return http.StatusOK, f.list(zone, isTPU, req.URL.Query().Get("pageToken"))
	case verb == "insert" || verb == "create":
		return f.create(zone, req.URL.Query().Get("nodeId"), body)
	}
	return f.act(verb, zone, name, isTPU)
}

// act stops, starts or deletes a machine.
func (f *fake) act(verb, zone, name string, isTPU bool) (int, string) {
	m := f.machines[name]
	switch {
	case m == nil || m.zone != zone:
		return http.StatusNotFound, ""
	case !f.isListed(m):
		return http.StatusBadRequest, "The resource is not ready."
	case f.queue[name] != nil:
		f.t.Errorf("%s was called on the node of a queued resource", verb)
	}
	for _, host := range m.hosts {
		host.Off()
		if verb == "start" {
			host.On()
		}
	}
	m.state = ""
	if verb == "delete" {
		delete(f.machines, name)
	}
	return http.StatusOK, f.operation(isTPU, [2]string{})
}

// operation returns one that is under way. Only asking again tells how it ended.
func (f *fake) operation(isTPU bool, failure [2]string) string {
	f.serial++
	name := fmt.Sprint("operation-", f.serial)
	begun, ended, how := fmt.Sprintf(`{"name": %q, "status": "RUNNING"}`, name), `"status": "DONE"`,
		fmt.Sprintf(`{"errors": [{"code": %q, "message": %q}]}`, failure[0], failure[1])
	if isTPU {
		begun, ended, how = fmt.Sprintf(`{"name": "projects/research/locations/z/operations/%s"}`, name), `"done": true`,
			fmt.Sprintf(`{"code": 8, "message": %q}`, failure[1])
	}
	if failure[0] != "" {
		ended += `, "error": ` + how
	}
	f.operations[name] = "{" + ended + "}"
	return begun
}

func (f *fake) object(verb, at string, body []byte) (int, string) {
	var named struct{ Name string }
	if verb == "insert" && json.Unmarshal(body, &named) == nil {
		at += "/" + named.Name
	}
	if len(named.Name) > 63 {
		return http.StatusBadRequest, "The name is too long."
	}
	if f.networkQuota > 0 && verb == "insert" && strings.Contains(at, "/networks/") && len(f.networks()) >= f.networkQuota {
		return http.StatusOK, f.operation(false, [2]string{"QUOTA_EXCEEDED", "Quota 'NETWORKS' exceeded. Limit: 5.0 globally."})
	}
	switch stored, exists := f.objects[at]; {
	case exists && verb == "insert":
		return http.StatusConflict, ""
	case !exists && verb != "insert":
		return http.StatusNotFound, ""
	case verb == "get":
		return http.StatusOK, stored
	case verb == "delete" && len(f.usersOf(at)) > 0:
		f.t.Errorf("%s cannot be deleted before %q", at, f.usersOf(at))
		return http.StatusBadRequest, ""
	case verb == "delete":
		delete(f.objects, at)
	default:
		f.objects[at] = string(body)
	}
	return http.StatusOK, f.operation(false, [2]string{})
}

var loginKey = regexp.MustCompile(`"gcpuser:(\S+ \S+)`)

// create makes the machines of the names, or else the one that the request names.
func (f *fake) create(zone, nodeID string, body []byte, names ...string) (int, string) {
	var asked struct {
		Name, AcceleratorType string
		ServiceAccounts       []struct{ Email string }
		Labels                json.RawMessage
	}
	_ = json.Unmarshal(body, &asked) // it has been checked
	f.creates = append(f.creates, zone+" "+string(body))
	for prefix, failure := range f.refusals {
		if strings.HasPrefix(zone, prefix) {
			return http.StatusOK, f.operation(nodeID != "", failure)
		}
	}
	if names == nil {
		names = []string{asked.Name + nodeID}
	}
	if slices.ContainsFunc(names, func(name string) bool { return f.machines[name] != nil }) {
		return http.StatusConflict, ""
	}
	for _, name := range names {
		f.serial++
		m := &machine{id: f.serial, zone: zone, tpuType: asked.AcceleratorType, labels: asked.Labels, made: time.Now()}
		for _, account := range asked.ServiceAccounts {
			if m.account = account.Email; m.account != "default" && !slices.Contains(f.accounts, m.account) {
				f.t.Errorf("there is no account %s", m.account)
			}
		}
		for range max(1, map[string]int{"v4-16": 2}[asked.AcceleratorType]) {
			m.hosts = append(m.hosts, f.world.Boot("gcpuser", string(loginKey.FindSubmatch(body)[1])))
		}
		f.machines[name], f.booted = m, append(f.booted, m.hosts...)
	}
	return http.StatusOK, f.operation(nodeID != "", [2]string{})
}

func (f *fake) isListed(m *machine) bool { return time.Since(m.made) >= f.listedAfter }

func (f *fake) listWhole(filter string) string {
	wanted := regexp.MustCompile("^" + strings.Trim(strings.TrimPrefix(filter, "name eq "), `"`) + "$")
	var listed []string
	for name, m := range f.machines {
		if wanted.MatchString(name) && f.isListed(m) {
			listed = append(listed, m.asInstance(name))
		}
	}
	return `{"kind": "list", "items": [` + strings.Join(listed, ",") + "]}"
}

// list gives one machine to a page, and ignores the filter.
func (f *fake) list(zone string, isTPU bool, after string) string {
	for _, name := range slices.Sorted(maps.Keys(f.machines)) {
		m := f.machines[name]
		switch {
		case name <= after || isTPU != (m.tpuType != "") || len(zone) > 1 && zone != m.zone || !f.isListed(m):
		case isTPU:
			return fmt.Sprintf(`{"nextPageToken": %q, "nodes": [%s]}`, name, m.asNode(name))
		case zone == "":
			return fmt.Sprintf(`{"kind": "list", "nextPageToken": %q, "items": {"zones/z": {"instances": [%s]}}}`, name, m.asInstance(name))
		default:
			return fmt.Sprintf(`{"kind": "list", "nextPageToken": %q, "items": [%s]}`, name, m.asInstance(name))
		}
	}
	if isTPU {
		return "{}"
	}
	return `{"kind": "list"}`
}

func (m *machine) status(on, off string) string {
	if m.state != "" {
		return m.state
	} else if m.hosts[0].PublicIP() == "" {
		return off
	}
	return on
}

func (m *machine) asInstance(name string) string {
	return fmt.Sprintf(`{"id": "%d", "name": %q, "zone": "https://g/zones/%s", "status": %q, "serviceAccounts": [{"email": %q}],
		"labels": %s, "creationTimestamp": "2030-01-01T00:00:00.000-08:00",
		"networkInterfaces": [{"networkIP": %q, "accessConfigs": [{"natIP": %q}]}]}`,
		m.id, name, m.zone, m.status("RUNNING", "TERMINATED"), m.account, m.labels, m.hosts[0].PrivateIP(), m.hosts[0].PublicIP())
}

func (m *machine) asNode(name string) string {
	var endpoints []string
	for _, host := range m.hosts {
		endpoints = append(endpoints, fmt.Sprintf(`{"ipAddress": %q, "accessConfig": {"externalIp": %q}}`, host.PrivateIP(), host.PublicIP()))
	}
	return fmt.Sprintf(`{"id": "%d", "name": "projects/research/locations/%s/nodes/%s", "acceleratorType": %q, "state": %q,
		"networkEndpoints": [%s]}`,
		m.id, m.zone, name, m.tpuType, m.status("READY", "STOPPED"), strings.Join(endpoints, ","))
}

func (f *fake) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.obeyShutdowns()
	change()
}

func (f *fake) Leftovers() (left []string) {
	f.with(func() {
		left = slices.Concat(slices.Collect(maps.Keys(f.machines)), slices.Collect(maps.Keys(f.objects)), slices.Collect(maps.Keys(f.queue)))
	})
	return left
}

func (f *fake) Running() (count int) {
	f.with(func() {
		for _, m := range f.machines {
			if m.hosts[0].PublicIP() != "" {
				count++
			}
		}
	})
	return count
}

func (f *fake) Lose(name string) {
	f.with(func() {
		f.machines[name].hosts[0].Off()
		delete(f.machines, name)
	})
}

func (f *fake) SellOut(region string) {
	f.with(func() {
		f.refusals[region] = [2]string{"ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources."}
	})
}

func (f *fake) IsCreate(req *http.Request) bool {
	return req.Method == http.MethodPost && strings.HasSuffix(strings.TrimSuffix(req.URL.Path, "/bulkInsert"), "/instances")
}
