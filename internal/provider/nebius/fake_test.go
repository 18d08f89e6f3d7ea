package nebius

import (
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/rest/resttest"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

type (
	fields  = resttest.Fields
	request = resttest.Request
)

var text = resttest.Text

const h100s = "gpu-h100-sxm_8gpu-128vcpu-1600gb"

var subject = resttest.Subject{
	Subject: vmtest.Subject{
		Name: name, New: New, NewFake: newFake, Stops: true, OpensPorts: true, Cheap: "eu-north1", Dear: "us-central1",
		Prices: "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region\n" +
			"cpu-d3_8vcpu-32gb,,0,8,32,0.2,,eu-north1\ncpu-d3_8vcpu-32gb,,0,8,32,0.3,,us-central1\ncpu-d3_8vcpu-32gb,,0,8,32,0.1,,eu-north2\n" +
			h100s + ",H100,8,128,1600,24,10,eu-north1\ngpu-h100-sxm_1gpu-16vcpu-200gb,H100,1,16,200,3,1.25,eu-north1\n" +
			"gpu-h100-sxm_1gpu-16vcpu-200gb,H100,1,16,200,3,1.5,us-central1\n",
	},
	KeyVar: "NEBIUS_IAM_TOKEN",
	States: map[string]string{
		"CREATING": "waiting", "STARTING": "waiting", "STOPPING": "stopped", "STOPPED": "stopped", "ERROR": "dead", "DELETING": "gone",
	},
}

var dialect = resttest.Dialect{
	On: "RUNNING", Off: "STOPPED", Create: "/instances",
	Error: func(status int, message string) any {
		codes := map[int]int{400: 9, 401: 16, 403: 7, 404: 5, 409: 6, 429: 8}
		return fields{"code": codes[status], "message": message}
	},
	// Nebius publishes no rate.
	Limits: resttest.Limits{
		Rates: []resttest.Rate{{Count: 20, Per: time.Second}}, ListedAfter: 2 * time.Second, Boot: 8 * time.Second, Booting: "STARTING",
	},
}

// fake keeps what a test may change in the object "account": the credentials' role, and whether the quota is used up.
type fake struct {
	*resttest.Fleet
	account fields
	// failures has the status of each operation that fails, by its ID, which is that of its resource.
	failures map[string]fields
}

func accountOf(s *resttest.Session) fields { return s.Find("account", "own-account").Asked }

func projectIn(region string) string { return "project-" + region }

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := &fake{resttest.NewFleet(t, w, dialect), fields{"role": "admin"}, map[string]fields{}}
	f.Add("account", "own-account", f.account)
	for _, region := range []string{"eu-north1", "us-central1"} {
		f.Add("subnets", "own-subnet", fields{"metadata": fields{"parentId": projectIn(region)}, "spec": fields{"networkId": "vpcnetwork-1"}})
	}
	f.serveTenant()
	f.serveInstances()
	for path, service := range map[string]string{
		string(subnets): "vpc.v1.Subnet", string(securityGroups): "vpc.v1.SecurityGroup", string(securityRules): "vpc.v1.SecurityRule",
		string(serviceAccounts): "iam.v1.ServiceAccount", string(groups): "iam.v1.Group", string(memberships): "iam.v1.GroupMembership",
		string(permits): "iam.v1.AccessPermit", string(gpuClusters): "compute.v1.GpuCluster", string(pricingPolicies): "billing.v1.PricingPolicy",
	} {
		f.serveObjects(path, service+"Service")
	}
	f.HandleAnyone("GET /v1/iam/sa/token", f.lendToken)
	f.HandleAnyone("POST /oauth2/token/exchange", f.exchange)
	url := f.Start()
	maps.Copy(w.User.Vars, map[string]string{"ALOFT_NEBIUS_URL": url, "ALOFT_NEBIUS_EXCHANGE_URL": url, "ALOFT_NEBIUS_METADATA_URL": url})
	w.User.Write("~/.nebius/NEBIUS_IAM_TOKEN.txt", resttest.Key+"\n")
	return f.Fleet
}

// page leaves out what is empty, as the gateway does.
func page[T any](f *fake, r request, items []T, render func(T) fields) (int, any) {
	number, _ := strconv.Atoi(r.FormValue("pageToken"))
	listed, more := resttest.PageIn(f.Fleet, items, strconv.Itoa(number), render)
	reply := fields{}
	if len(listed) > 0 {
		reply["items"] = listed
	}
	if more {
		reply["nextPageToken"] = strconv.Itoa(max(number, 1) + 1)
	}
	return http.StatusOK, reply
}

func asIs(item fields) fields { return item }

func done(id string) (int, any) {
	return http.StatusOK, fields{"id": id, "resourceId": id, "status": fields{}}
}

func begun(id string) (int, any) { return http.StatusOK, fields{"id": id, "resourceId": id} }

func (f *fake) serveTenant() {
	f.rpc("GET /iam/v1/profiles", "iam.v1.ProfileService", "Get", func(r request) (int, any) {
		if strings.HasSuffix(r.Header.Get("Authorization"), ".exchanged") {
			own := fields{"id": "serviceaccount-1", "parentId": projectIn("us-central1")}
			return http.StatusOK, fields{"serviceAccountProfile": fields{"info": fields{"metadata": own}}}
		}
		return http.StatusOK, fields{"userProfile": fields{"tenants": []fields{{"tenantId": "tenant-1", "tenantUserAccountId": "me"}}}}
	})
	project := func(id, region, made string) fields {
		meta := fields{"id": id, "parentId": "tenant-1", "createdAt": made + "-01-01T00:00:00Z"}
		return fields{"metadata": meta, "spec": fields{"region": region}}
	}
	all := []fields{
		project("project-newer", "eu-north1", "2026"), project(projectIn("eu-north1"), "eu-north1", "2025"),
		project(projectIn("us-central1"), "us-central1", "2025"),
	}
	f.rpc("GET /iam/v2/projects", "iam.v2.ProjectService", "List", func(r request) (int, any) { return page(f, r, all, asIs) })
	f.rpc("GET /iam/v2/projects/{id}", "iam.v2.ProjectService", "Get", func(request) (int, any) { return http.StatusOK, all[2] })
	f.rpc("GET /iam/v1/group-memberships/list-member-of", "iam.v1.GroupMembershipService", "ListMemberOf", func(r request) (int, any) {
		return page(f, r, []fields{{"metadata": fields{"id": "group-mine"}}}, asIs)
	})
	f.rpc("GET /billing/v1alpha1/spot-price", "billing.v1alpha1.SpotPriceService", "List", func(r request) (int, any) {
		now := fields{"region": "eu-north1", "computeInstance": fields{"platform": "gpu-h100-sxm"}}
		now["price"] = fields{"value": "2.5", "currency": "usd"}
		return page(f, r, []fields{now}, asIs)
	})
	f.rpc("GET /capacity/v1/resource-advice", "capacity.v1.ResourceAdviceService", "List", func(r request) (int, any) {
		var advised []fields
		for i, fabric := range []string{"fabric-2", "fabric-3", "fabric-4"} {
			now := fields{"dataState": "DATA_STATE_FRESH", "availabilityLevel": "AVAILABILITY_LEVEL_LOW", "available": 1 + i%2}
			if f.account["overQuota"] == true {
				now = fields{"dataState": "DATA_STATE_FRESH", "availabilityLevel": "AVAILABILITY_LEVEL_LIMIT_REACHED"}
			}
			size := fields{"platform": "gpu-h100-sxm", "preset": fields{"name": sizeOf(h100s).Preset}}
			advised = append(advised, fields{
				"spec": fields{"region": "eu-north1", "fabric": fabric, "computeInstance": size}, "status": fields{"onDemand": now, "preemptible": now},
			})
		}
		return page(f, r, advised, asIs)
	})
}

func parentOf(o *resttest.Object) string { return text(o.Asked, "metadata", "parentId") }

func (f *fake) within(kind, parent string) []*resttest.Object {
	return slices.DeleteFunc(f.Of(kind), func(o *resttest.Object) bool { return parentOf(o) != parent })
}

// users are the machines whose specs name an object.
func (f *fake) users(id string) (ids []string) {
	for _, m := range f.Machines {
		spec := m.Asked["spec"]
		if text(spec, "gpuCluster", "id") == id || text(spec, "networkInterfaces", "0", "securityGroups", "0", "id") == id {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// serveObjects serves a collection of anything but machines. The changes of IAM end at once, and the others later.
func (f *fake) serveObjects(path, service string) {
	kind, accepted := path[strings.LastIndexByte(path, '/')+1:], begun
	if strings.HasPrefix(path, "/iam") {
		accepted = done
	}
	f.rpc("GET "+path, service, "List", func(r request) (int, any) {
		if r.FormValue("parentId") == "group-mine" {
			return page(f, r, []fields{{"spec": fields{"resourceId": "tenant-1", "role": f.account["role"]}}}, asIs)
		}
		return page(f, r, f.within(kind, r.FormValue("parentId")), func(o *resttest.Object) fields {
			meta := maps.Clone(o.Asked["metadata"].(fields))
			meta["id"] = o.ID
			if kind == "gpu-clusters" {
				return fields{"metadata": meta, "spec": o.Asked["spec"], "status": fields{"instances": f.users(o.ID)}}
			}
			return fields{"metadata": meta, "spec": o.Asked["spec"]}
		})
	})
	f.rpc("POST "+path, service, "Create", func(r request) (int, any) {
		name, siblings := text(r.Body, "metadata", "name"), f.within(kind, text(r.Body, "metadata", "parentId"))
		isSame := func(o *resttest.Object) bool {
			return o.Name == name && (name != "" || text(o.Asked, "spec") == text(r.Body, "spec"))
		}
		switch {
		case strings.HasPrefix(service, "iam") && kind != "service-accounts" && f.account["role"] != "admin":
			return f.Refuse(http.StatusForbidden, "permission denied")
		case text(r.Body, "spec", "ingress", "destinationPorts", "8") != "" || len(name) > 63:
			return f.Refuse(http.StatusBadRequest, "there are too many ports, or the name is too long")
		case kind == "pricing-policies" && !regexp.MustCompile(`^[a-z0-9]+$`).MatchString(name):
			return f.Refuse(http.StatusBadRequest, "a policy's name has only letters and digits")
		case slices.ContainsFunc(siblings, isSame):
			return f.Refuse(http.StatusConflict, "it already exists")
		}
		return accepted(f.Add(kind, name, r.Body).ID)
	})
	f.rpc("DELETE "+path+"/{id}", service, "Delete", func(r request) (int, any) {
		id := r.PathValue("id")
		if len(f.users(id)) > 0 || len(f.within("security-rules", id)) > 0 {
			return f.Refuse(http.StatusBadRequest, "it is in use")
		} else if status, reply := f.Drop(kind, id); status != http.StatusOK {
			return status, reply
		}
		f.Objects = slices.DeleteFunc(f.Objects, func(o *resttest.Object) bool { return parentOf(o) == id })
		return accepted(id)
	})
	f.rpc("GET "+path+"/operations/{id}", "common.v1.OperationService", "Get", func(r request) (int, any) { return done(r.PathValue("id")) })
}

func (f *fake) machine(id string) *resttest.Machine {
	if i := slices.IndexFunc(f.Machines, func(m *resttest.Machine) bool { return m.ID == id }); i >= 0 {
		return f.Machines[i]
	}
	return nil
}

func (f *fake) serveInstances() {
	const path, service = string(instances), "compute.v1.InstanceService"
	in := func(project string) []*resttest.Machine {
		return slices.DeleteFunc(slices.Clone(f.Machines), func(m *resttest.Machine) bool {
			return m.Region != "" && projectIn(m.Region) != project
		})
	}
	act := func(action, id string) (int, any) {
		delete(f.failures, id)
		if m := f.machine(id); m != nil && action == "start" && !f.InStock(m.Region) {
			f.failures[id] = noRoom()
		} else if status, reply := f.Act(action, id); status != http.StatusOK {
			return status, reply
		}
		return begun(id)
	}
	f.rpc("GET "+path, service, "List", func(r request) (int, any) { return page(f, r, in(r.FormValue("parentId")), renderInstance) })
	f.rpc("GET "+path+"/{id}", service, "Get", func(r request) (int, any) {
		return http.StatusOK, renderInstance(f.machine(r.PathValue("id")))
	})
	f.rpc("DELETE "+path+"/{id}", service, "Delete", func(r request) (int, any) { return act("delete", r.PathValue("id")) })
	f.rpc("POST "+path+"/stop", service, "Stop", func(r request) (int, any) { return act("stop", text(r.Body, "id")) })
	f.rpc("POST "+path+"/start", service, "Start", func(r request) (int, any) { return act("start", text(r.Body, "id")) })
	f.rpc("GET "+path+"/operations/{id}", "common.v1.OperationService", "Get", func(r request) (int, any) {
		id := r.PathValue("id")
		if failure := f.failures[id]; failure != nil {
			return http.StatusOK, fields{"id": id, "status": failure}
		} else if m := f.machine(id); m != nil && m.Status == "STARTING" {
			return begun(id)
		}
		return done(id)
	})
	f.rpc("POST "+path, service, "Create", func(r request) (int, any) {
		name, project := text(r.Body, "metadata", "name"), text(r.Body, "metadata", "parentId")
		region := strings.TrimPrefix(project, "project-")
		switch {
		case slices.ContainsFunc(in(project), func(m *resttest.Machine) bool { return m.Name == name }):
			return f.Refuse(http.StatusConflict, "it already exists")
		case len(text(r.Body, "spec", "bootDisk", "managedDisk", "name")) > 63:
			return f.Refuse(http.StatusBadRequest, "the disk's name is too long")
		case text(r.Body, "spec", "spotPricingPolicy") != "" && f.account["knowsPolicy"] == nil:
			f.account["knowsPolicy"] = true
			return f.Refuse(http.StatusBadRequest, "spec.spot_pricing_policy.id is invalid")
		case f.account["overQuota"] == true:
			return f.Refuse(http.StatusTooManyRequests, "Quota limit exceeded for compute.instance.gpu.h100")
		case !f.InStock(region):
			m := f.Plant(name, region, dialect.Off)
			m.Asked, f.failures[m.ID] = r.Body, noRoom()
			return begun(m.ID)
		}
		key := regexp.MustCompile(`ssh-ed25519 [^"]+`).FindString(text(r.Body, "spec", "cloudInitUserData"))
		return begun(f.Rent(name, region, "ubuntu", key, r.Body).ID)
	})
}

func noRoom() fields {
	detail := fields{"@type": "type.googleapis.com/nebius.common.v1.ServiceError", "notEnoughResources": fields{}}
	return fields{"code": 8, "message": "The VM could not be scheduled", "details": []fields{detail}}
}

func renderInstance(m *resttest.Machine) fields {
	meta, status := fields{"id": m.ID, "name": m.Name, "parentId": projectIn(m.Region)}, fields{"state": m.Status}
	if asked, isOwn := m.Asked["metadata"].(fields); isOwn {
		meta["labels"] = asked["labels"]
	}
	if public, private := m.Addresses(); public != "" {
		status["networkInterfaces"] = []fields{
			{"ipAddress": fields{"address": private + "/32"}, "publicIpAddress": fields{"address": public + "/32"}},
		}
	}
	return fields{"metadata": meta, "spec": m.Asked["spec"], "status": status}
}

// lendToken is the metadata server, which knows a machine by its address.
func (f *fake) lendToken(r request) (int, any) {
	from, _, _ := net.SplitHostPort(r.RemoteAddr)
	for _, m := range f.Machines {
		account := text(m.Asked, "spec", "serviceAccountId")
		if _, private := m.Addresses(); private == from && account != "" && r.Header.Get("Metadata") == "true" {
			return http.StatusOK, fields{"access_token": resttest.RotatedKey + ".as-" + account}
		}
	}
	return f.Refuse(http.StatusNotFound, "the machine has no service account")
}

// authorise lets a machine's service account do only what a role of its group allows, and a stranger nothing in this tenant's projects.
func (f *fake) authorise(r request, handle func(request) (int, any)) (int, any) {
	token := r.Header.Get("Authorization")
	_, account, isMachine := strings.Cut(token, ".as-")
	trespasses := strings.HasSuffix(token, resttest.StrangersKey) && strings.HasPrefix(r.FormValue("parentId"), "project-")
	allowed := !isMachine && !trespasses
	for _, member := range f.Of("group-memberships") {
		for _, permit := range f.within("access-permits", parentOf(member)) {
			allowed = allowed || text(member.Asked, "spec", "memberId") == account &&
				text(permit.Asked, "spec", "resourceId") == r.PathValue("id")+text(r.Body, "id") &&
				(r.Method != http.MethodDelete || text(permit.Asked, "spec", "role") == "editor")
		}
	}
	if !allowed {
		return f.Refuse(http.StatusForbidden, "permission denied")
	}
	return handle(r)
}
