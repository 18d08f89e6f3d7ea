package vast

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
)

type (
	fields  = resttest.Fields
	request = resttest.Request
)

var text = resttest.Text

var subject = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newFake, OneNode: true, Stops: true, OpensPorts: true, Cheap: "FR", Dear: "US",
		GPUs: task.Accelerator{Name: "H100", Count: 1},
		Prices: "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region\n" +
			`2x-RTX_4090-32-65536,RTX4090,2,32,64.0,"{'MemoryInfo': {'SizeInMiB': 49128}}",0.01,0.00,"Lyon, FR, EU"` + "\n",
	},
	KeyVar: "VAST_API_KEY",
	States: map[string]string{"loading": "waiting", "created": "waiting", "unknown": "waiting", "exited": "stopped", "offline": "dead"},
}

func every(seconds float64, of string) resttest.Rate {
	return resttest.Rate{Of: of, Count: 1, Per: time.Duration(seconds * float64(time.Second))}
}

var dialect = resttest.Dialect{
	On: "running", Off: "exited", NameField: "label", LongestName: 60,
	IsCreate: func(r *http.Request) bool { return strings.Contains(r.URL.Path, "/asks/") },
	Spec: &resttest.APISpec{File: "vast.yaml", Prefix: "/api", Exceptions: map[string]string{
		"request /env: got object, want string": "Vast's guide to this call says that it must be an object",
		"request /order: minItems":              "it is each entry that has two parts, as the field's description says",
		"GET /api/logs/":                        "logs are in another service",
	}},
	Error: func(status int, message string) any {
		if status == http.StatusTooManyRequests {
			return resttest.Raw("API requests too frequent")
		}
		return fields{"success": false, "error": "invalid_args", "msg": message}
	},
	Limits: resttest.Limits{
		Rates:       []resttest.Rate{every(4.5, "PUT /"), every(1, "POST /bundles/"), every(1, "GET /v1/instances/"), every(3, "DELETE /")},
		ListedAfter: 5 * time.Second, Boot: time.Minute, Booting: "loading",
	},
}

// fake keeps the market among the account's objects, where a test can change it.
type fake struct {
	*resttest.Fleet
	containers map[string]*resttest.Container
}

func addHost(f *resttest.Fleet, card, place string, rent float64) fields {
	host := fields{
		"gpu_name": card, "num_gpus": 1.0, "gpu_ram": 81559.0, "cpu_cores_effective": 24.5, "cpu_ram": 128000.0, "geolocation": place,
		"dph_base": rent, "min_bid": rent / 2, "storage_cost": 0.18, "inet_down_cost": 0.01, "inet_up_cost": 0.01, "disk_space": 1000.0,
		"rentable": true, "verified": true, "datacenter": false, "cpu_arch": "amd64", "gpu_arch": "nvidia", "direct_port_count": 10.0,
		"duration": 1e7, "reliability": 0.99, "cuda_max_good": 12.8,
	}
	host["id"], _ = strconv.Atoi(f.Add("host", "own-host", host).ID)
	return host
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	resttest.NeedContainers(t)
	f := fake{resttest.NewFleet(t, w, dialect), map[string]*resttest.Container{}}
	for i := range 24 {
		addHost(f.Fleet, "H100 SXM", "France, FR", 2+float64(i)/200)
	}
	addHost(f.Fleet, "H100 NVL", "Texas, US", 3)
	f.HandleScoped("GET /v0/users/current/", func(r request) (int, any) {
		return http.StatusOK, fields{"id": map[bool]int{false: 7, true: 8}[strings.HasSuffix(r.Header.Get("Authorization"), "stranger")]}
	})
	f.HandleScoped("POST /v0/bundles/", f.search)
	f.HandleScoped("PUT /v0/asks/{ask}/", f.rent)
	f.HandleScoped("GET /v1/instances/", f.list)
	f.HandleScoped("GET /v0/instances/{id}/", f.withInstance(func(_ request, m *resttest.Machine) (int, any) {
		one := f.render(m)
		delete(one, "ports") // the spec gives this route other shapes
		delete(one, "extra_env")
		return http.StatusOK, fields{"instances": one}
	}))
	f.HandleScoped("PUT /v0/instances/{id}/{$}", f.withInstance(f.setState))
	f.HandleScoped("DELETE /v0/instances/{id}/", func(r request) (int, any) { return succeeded(f.Act("delete", r.PathValue("id"))) })
	f.HandleScoped("PUT /v0/instances/request_logs/{id}/", func(r request) (int, any) {
		return http.StatusOK, fields{"success": true, "result_url": "http://" + r.Host + "/logs/" + r.PathValue("id")}
	})
	f.HandleAnyone("GET /logs/{id}", f.withInstance(func(_ request, m *resttest.Machine) (int, any) {
		return http.StatusOK, resttest.Raw(m.Log())
	}))
	w.User.Vars["ALOFT_VAST_URL"] = f.Start()
	w.User.Write("~/.config/vastai/vast_api_key", resttest.Key+"\n")
	return f.Fleet
}

func succeeded(status int, reply any) (int, any) {
	if status == http.StatusOK {
		return status, fields{"success": true}
	}
	return status, reply
}

func (f fake) withInstance(handle func(request, *resttest.Machine) (int, any)) func(request) (int, any) {
	return func(r request) (int, any) {
		if i := slices.IndexFunc(f.Machines, func(m *resttest.Machine) bool { return m.ID == r.PathValue("id") }); i >= 0 {
			return handle(r, f.Machines[i])
		}
		return f.Refuse(http.StatusNotFound, "no_such_instance")
	}
}

func (f fake) isFree(host *resttest.Object) bool {
	return f.InStock(countryOf(text(host.Asked, "geolocation"))) &&
		!slices.ContainsFunc(f.Machines, func(m *resttest.Machine) bool { return m.Region == host.ID && m.Status != dialect.Off })
}

// meets applies the conditions of a search to a host.
func meets(host, search fields) bool {
	for field, conditions := range search {
		operators, _ := conditions.(fields)
		for operator, bound := range operators {
			value := host[field]
			if place, isPlace := value.(string); isPlace && field == "geolocation" {
				value = place[len(place)-2:]
			}
			if operator == "eq" && value != bound || operator == "in" && !slices.Contains(bound.([]any), value) ||
				operator == "gte" && value.(float64) < bound.(float64) || operator == "lte" && value.(float64) > bound.(float64) {
				return false
			}
		}
	}
	return true
}

// search prices the disk that is asked for, as Vast does. A country that is sold out is still listed, as a search lags behind the market.
func (f fake) search(r request) (int, any) {
	offers := []fields{}
	for _, host := range f.Of("host") {
		if soldOut := !f.InStock(countryOf(text(host.Asked, "geolocation"))); meets(host.Asked, r.Body) && (soldOut || f.isFree(host)) {
			disk := host.Asked["storage_cost"].(float64) * r.Body["allocated_storage"].(float64) / 720
			host.Asked["dph_total"] = host.Asked["dph_base"].(float64) + disk
			offers = append(offers, host.Asked)
		}
	}
	return http.StatusOK, fields{"offers": offers}
}

func (f fake) rent(r request) (int, any) {
	host := f.Find("host", r.PathValue("ask"))
	if host == nil || !f.isFree(host) {
		return http.StatusGone, fields{"success": false, "error": "no_such_ask", "msg": "error 410/3907: no_such_ask"}
	}
	f.Expect(r.Body, map[string]string{"runtype": "args", "cancel_unavail": "true"})
	m := f.Rent(text(r.Body, "label"), host.ID, "root", "", r.Body)
	id, _ := strconv.Atoi(m.ID)
	if bid, isBid := r.Body["price"].(float64); isBid && host.Asked["outbid"] == true || isBid && bid < host.Asked["min_bid"].(float64) {
		f.Act("stop", m.ID)
		return http.StatusOK, fields{"success": false, "new_contract": id}
	}
	c := &resttest.Container{
		Image: text(r.Body, "image"), Command: []string{text(r.Body, "onstart"), text(r.Body, "args", "0"), text(r.Body, "args", "1")},
		Env: []string{keyVar + "=" + resttest.KeyOf(m)},
	}
	for key := range r.Body["env"].(fields) {
		var port int
		if _, err := fmt.Sscanf(key, "-p %d:", &port); err == nil {
			c.Ports = append(c.Ports, port)
		}
	}
	f.containers[m.ID] = c
	f.Run(m, c)
	return http.StatusOK, fields{"success": true, "new_contract": id}
}

// setState queues a start for which the host has no room.
func (f fake) setState(r request, m *resttest.Machine) (int, any) {
	delete(m.Asked, "queued")
	switch host := f.Find("host", m.Region); {
	case text(r.Body, "state") == "stopped":
		return succeeded(f.Act("stop", m.ID))
	case m.Status == dialect.Off && !f.isFree(host):
		m.Asked["queued"] = true
	case m.Status == dialect.Off:
		f.Act("start", m.ID)
		f.Run(m, f.containers[m.ID])
	}
	return succeeded(http.StatusOK, nil)
}

func (f fake) list(r request) (int, any) {
	size := 2
	if f.Network == nil {
		size = 25
	}
	later := slices.DeleteFunc(slices.Clone(f.Machines), func(m *resttest.Machine) bool { return m.ID <= r.FormValue("after_token") })
	reply := fields{"success": true, "instances": resttest.All(later[:min(size, len(later))], f.render), "next_token": nil}
	if len(later) > size {
		reply["next_token"] = later[size-1].ID
	}
	return http.StatusOK, reply
}

func (f fake) render(m *resttest.Machine) fields {
	id, _ := strconv.Atoi(m.ID)
	one := fields{
		"id": id, "label": m.Name, "actual_status": m.Status, "cur_state": "running", "intended_status": "running",
		"is_bid": m.Asked["price"] != nil,
	}
	if m.Status == dialect.Off {
		one["cur_state"], one["intended_status"] = "stopped", map[bool]string{false: "stopped", true: "running"}[m.Asked["queued"] == true]
	}
	if c := f.containers[m.ID]; c != nil {
		env, ports := [][]any{}, fields{}
		for key, value := range m.Asked["env"].(fields) {
			env = append(env, []any{key, value})
		}
		for private, public := range c.Public {
			ports[fmt.Sprint(private, "/tcp")] = []fields{{"HostIp": "0.0.0.0", "HostPort": strconv.Itoa(public)}}
		}
		one["extra_env"], one["public_ipaddr"], one["status_msg"] = env, c.PublicIP+"\n", c.Problem
		if c.Problem != "" {
			one["actual_status"] = "created"
		} else if m.Status == dialect.On {
			one["ports"] = ports
		}
	}
	return one
}
