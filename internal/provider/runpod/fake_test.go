package runpod

import (
	"encoding/json"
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
		Name: name, New: New, NewFake: newFake, OneNode: true, OpensPorts: true, Cheap: "CA", Dear: "US",
		GPUs: task.Accelerator{Name: "H100-SXM", Count: 1},
		Prices: "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region,AvailabilityZone\n" +
			"1x_H100-SXM_SECURE,H100-SXM,1,16,125,2.5,CA,CA-MTL-1\n1x_H100-SXM_SECURE,H100-SXM,1,16,125,2.5,US,US-TX-3\n" +
			"cpu3g-4-16,,,4,16,0.16,US,US-TX-3\n",
	},
	KeyVar: keyVar,
	States: map[string]string{"PROVISIONING": "waiting", "STARTING": "waiting", "EXITED": "dead", "ERROR": "dead", "TERMINATED": "gone"},
}

var dialect = resttest.Dialect{
	On: "RUNNING", Off: "EXITED", Create: "/pods", NameField: "name", LongestName: 191,
	Spec: &resttest.APISpec{File: "runpod.json", Prefix: "/v2", Exceptions: map[string]string{
		"parameter include /: got string": "a list is written with commas", "parameter product /: got string": "a list is written with commas",
	}},
	Error: func(status int, message string) any {
		return fields{"title": "Refused", "status": status, "detail": message}
	},
	Limits: resttest.Limits{
		Rates: []resttest.Rate{{Count: 60, Per: time.Minute}}, RetryAfter: true,
		ListedAfter: 5 * time.Second, Boot: time.Minute, Booting: "PROVISIONING",
	},
}

// gpuPrice is what the fake bills for a GPU.
const gpuPrice = 2.5

// maxArgs is below any limit that has been reported for a start command.
const maxArgs = 4000

type fake struct {
	*resttest.Fleet
	containers map[string]*resttest.Container
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	resttest.NeedContainers(t)
	f := fake{resttest.NewFleet(t, w, dialect), map[string]*resttest.Container{}}
	f.HandleScoped("GET /pods", func(request) (int, any) { return http.StatusOK, fields{"pods": resttest.All(f.Machines, f.render)} })
	f.HandleScoped("POST /pods", f.create)
	f.HandleScoped("GET /pods/{id}", f.withPod(func(m *resttest.Machine) (int, any) { return http.StatusOK, f.render(m) }))
	f.HandleScoped("GET /pods/{id}/logs", f.withPod(func(m *resttest.Machine) (int, any) {
		var events resttest.Raw
		for line := range strings.Lines(f.containers[m.ID].Problem + m.Log()) {
			event, _ := json.Marshal(fields{"source": "container", "line": line})
			events += resttest.Raw(fmt.Sprintf("id: 1\ndata: %s\n\n", event))
		}
		return http.StatusOK, events
	}))
	f.HandleScoped("DELETE /pods/{id}", func(r request) (int, any) { return noContent(f.Act("delete", r.PathValue("id"))) })
	f.HandleScoped("GET /catalog/gpus", func(request) (int, any) {
		var centres []fields
		for _, id := range []string{"CA-MTL-1", "US-TX-3"} {
			centres = append(centres, fields{"id": id, "availability": map[bool]string{true: "LOW", false: "NONE"}[f.hasRoom(id)]})
		}
		gpu := fields{"id": "NVIDIA H100 80GB HBM3", "price": fields{"secure": gpuPrice}, "availability": "LOW", "dataCenters": centres}
		return http.StatusOK, fields{"gpus": []fields{gpu}}
	})
	f.HandleScoped("GET /catalog/cpus", func(request) (int, any) {
		return http.StatusOK, fields{"cpus": []fields{{"id": "cpu3g", "price": fields{"securePerVcpu": 0.04}, "availability": "HIGH"}}}
	})
	f.serve("/registries", "registries", "registry", func(o *resttest.Object) fields { return fields{"id": o.ID, "name": o.Name} })
	f.serve("/network-volumes", "networkVolumes", "volume", func(o *resttest.Object) fields {
		return fields{"id": o.ID, "name": o.Name, "size": o.Asked["size"], "dataCenter": o.Asked["dataCenter"]}
	})
	w.User.Vars["ALOFT_RUNPOD_URL"] = f.Start()
	w.User.Write("~/.runpod/config.toml", "[other]\napi_key = \"hunter2-other\"\n\n[default]\napi_key = \""+resttest.Key+"\" # mine\n")
	return f.Fleet
}

func noContent(status int, reply any) (int, any) {
	if status == http.StatusOK {
		return http.StatusNoContent, nil
	}
	return status, reply
}

func (f fake) hasRoom(centre string) bool { return f.InStock(centre) && f.InStock(centre[:2]) }

func (f fake) withPod(handle func(*resttest.Machine) (int, any)) func(request) (int, any) {
	return func(r request) (int, any) {
		if i := slices.IndexFunc(f.Machines, func(m *resttest.Machine) bool { return m.ID == r.PathValue("id") }); i >= 0 {
			return handle(f.Machines[i])
		}
		return f.Refuse(http.StatusNotFound, "pod not found")
	}
}

// serve adds the routes of a kind of object that a pod can use.
func (f fake) serve(path, plural, kind string, render func(*resttest.Object) fields) {
	f.HandleScoped("GET "+path, func(request) (int, any) { return http.StatusOK, fields{plural: resttest.All(f.Of(kind), render)} })
	f.HandleScoped("POST "+path, func(r request) (int, any) {
		if kind == "volume" && len(text(r.Body, "name")) > 30 {
			return f.Refuse(http.StatusBadRequest, "the name is too long")
		}
		return http.StatusCreated, render(f.Add(kind, text(r.Body, "name"), r.Body))
	})
	f.HandleScoped("DELETE "+path+"/{id}", func(r request) (int, any) {
		for _, m := range f.Machines {
			if id := r.PathValue("id"); text(m.Asked, "registry") == id || text(m.Asked, "mounts", "network", "0", "volumeId") == id {
				return f.Refuse(http.StatusBadRequest, "a pod uses it")
			}
		}
		return noContent(f.Drop(kind, r.PathValue("id")))
	})
}

func (f fake) create(r request) (int, any) {
	centre := text(r.Body, "dataCenterIds", "0")
	var start struct{ Entrypoint, Cmd []string }
	disk, _ := strconv.Atoi(text(r.Body, "disk"))
	vCPUs, _ := strconv.Atoi(text(r.Body, "cpu", "vcpuCount"))
	switch args := text(r.Body, "args"); {
	case !f.hasRoom(centre):
		return f.Refuse(http.StatusBadRequest, "There are no longer any instances available with the requested specifications.")
	case len(args) > maxArgs || json.Unmarshal([]byte(args), &start) != nil:
		return f.Refuse(http.StatusBadRequest, fmt.Sprintf("the start command, of %d characters, is too long or is not JSON", len(args)))
	case vCPUs > 0 && disk > 10*vCPUs:
		return f.Refuse(http.StatusBadRequest, "the container disk is too large")
	case vCPUs == 0:
		f.Expect(r.Body, map[string]string{"gpu.id": "NVIDIA H100 80GB HBM3", "cloud": "SECURE"})
	}
	m := f.Rent(text(r.Body, "name"), centre, "root", "", r.Body)
	c := &resttest.Container{
		Image: text(r.Body, "image"), Command: append(start.Entrypoint, start.Cmd...), Env: []string{keyVar + "=" + resttest.KeyOf(m)},
	}
	for _, port := range r.Body["ports"].([]any) {
		number, _ := strconv.Atoi(strings.TrimSuffix(port.(string), "/tcp"))
		c.Ports = append(c.Ports, number)
	}
	f.containers[m.ID] = c
	f.Run(m, c)
	return http.StatusCreated, f.render(m)
}

func (f fake) render(m *resttest.Machine) fields {
	pod := fields{"id": m.ID, "name": m.Name, "status": m.Status, "dataCenterId": m.Region, "runtime": nil, "startedAt": m.Asked["startedAt"]}
	c := f.containers[m.ID]
	if c == nil {
		return pod
	}
	pod["env"], pod["cost"] = m.Asked["env"], gpuPrice
	if m.Asked["cpu"] != nil {
		pod["cost"] = 0.16
	}
	if m.Asked["mounts"] != nil {
		pod["mounts"] = m.Asked["mounts"]
	}
	ports := []fields{{"private": 19123, "public": 60000, "type": "http", "ip": "100.65.0.1"}}
	for private, public := range c.Public {
		ports = append(ports, fields{"private": private, "public": public, "type": "tcp", "ip": c.PublicIP})
	}
	if m.Status == dialect.On && c.Problem == "" {
		pod["runtime"] = fields{"ports": ports}
	}
	return pod
}
