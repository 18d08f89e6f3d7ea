package azure_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	azfake "github.com/Azure/azure-sdk-for-go/sdk/azcore/fake"
	compute "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	computefake "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9/fake"
	resources "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"
	resourcesfake "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3/fake"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// usersGroup exists before aloft comes, and has a network and a storage account in it.
const (
	usersGroup   = "theirs"
	usersNetwork = "subscriptions/sub/resourceGroups/theirs/providers/Microsoft.Network/virtualNetworks/corp"
	usersStorage = "subscriptions/sub/resourceGroups/theirs/providers/Microsoft.Storage/storageAccounts/data"
)

// fake is the state behind the SDK's fake servers, which keep none.
type fake struct {
	t     *testing.T
	world *vmtest.World

	mu      sync.Mutex
	groups  map[string]resources.ResourceGroup
	objects map[string]resources.GenericResource
	// machines are by GROUP/NAME, as failover has one name in two groups at once.
	machines map[string]*machine
	soldOut  string
	serial   int
	// changes has the JSON of each thing that was put or patched.
	changes []string
	// refusal is the answer to the request in hand, if it is to fail.
	refusal refusal
	// permissions is what the user's roles are said to allow.
	permissions []map[string][]string
	requests    int
	// These two are when each bucket of the rate limits will be full again.
	readsFull, writesFull time.Time
}

type refusal struct {
	status int
	code   string
}

type machine struct {
	*vmtest.VM // nil if its create failed
	group      string
	listed     compute.VirtualMachine
	power      string
}

func newFake(t *testing.T, w *vmtest.World) vmtest.Fake {
	f := &fake{t: t, world: w, groups: map[string]resources.ResourceGroup{usersGroup: {}}, machines: map[string]*machine{}}
	f.objects = map[string]resources.GenericResource{
		usersNetwork: {Properties: json.RawMessage(`{"subnets": [{"name": "GatewaySubnet"}, {"name": "a", "id": "/corp-a"}]}`)},
	}
	f.permissions = []map[string][]string{{"actions": documentedRole()}}
	endpoint := w.Serve(f)
	az := w.User.Write("~/bin/az", "#!/bin/sh\necho '{\"accessToken\": \"user\", \"expires_on\": 9999999999}'\n")
	if err := os.Chmod(az, 0o755); err != nil {
		t.Fatal(err)
	}
	w.User.Vars = w.User.Vars.With(map[string]string{
		"ALOFT_AZURE_URL": endpoint, "ALOFT_AZURE_METADATA_URL": endpoint, "ALOFT_AZURE_PRICES_URL": endpoint,
		"PATH": filepath.Dir(az) + ":" + w.User.Vars["PATH"],
	})
	w.User.Write("~/.azure/azureProfile.json", "\ufeff"+`{"subscriptions": [{"id": "other"}, {"id": "sub", "isDefault": true}]}`)
	return f
}

func (f *fake) metadata(w http.ResponseWriter, req *http.Request) {
	from, _, _ := net.SplitHostPort(req.RemoteAddr)
	for _, m := range f.machines {
		if m.VM != nil && m.PrivateIP() == from && req.Header.Get("Metadata") == "true" {
			fmt.Fprintf(w, `{"access_token": "node %s"}`, *m.listed.Identity.PrincipalID)
			return
		}
	}
	w.WriteHeader(http.StatusBadRequest)
}

// mayEnd reports whether a role assignment gives a machine's identity a say over a path.
func (f *fake) mayEnd(principal, path string) bool {
	for id, object := range f.objects {
		scope, _, isGrant := strings.Cut(id, "/providers/Microsoft.Authorization/")
		if isGrant && strings.HasPrefix(path, "/"+scope) && strings.Contains(asJSON(object), `"`+principal+`"`) {
			return true
		}
	}
	return false
}

func asJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func answer[T any](value T) (r azfake.Responder[T], _ azfake.ErrorResponder) { //nolint:unparam // the shape of a fake's reply
	r.SetResponse(http.StatusOK, value, nil)
	return r, azfake.ErrorResponder{}
}

func done[T any](value T) (r azfake.PollerResponder[T], _ azfake.ErrorResponder) { //nolint:unparam // the shape of a fake's reply
	r.SetTerminalResponse(http.StatusOK, value, nil)
	return r, azfake.ErrorResponder{}
}

func page[T any](value T) (r azfake.PagerResponder[T]) {
	r.AddPage(http.StatusOK, value, nil)
	return r
}

func (f *fake) hasGroup(name string) bool {
	_, exists := f.groups[name]
	if !exists {
		f.refusal = refusal{http.StatusNotFound, "ResourceGroupNotFound"}
	}
	return exists
}

// staysPut refuses to move what exists to another region.
func (f *fake) staysPut(from, to *string) bool {
	if from != nil && to != nil && *from != *to {
		f.refusal = refusal{http.StatusConflict, "InvalidResourceLocation"}
	}
	return f.refusal.code == ""
}

func (f *fake) groupServer() *resourcesfake.ResourceGroupsServer {
	return &resourcesfake.ResourceGroupsServer{
		NewListPager: func(*resources.ResourceGroupsClientListOptions) azfake.PagerResponder[resources.ResourceGroupsClientListResponse] {
			return page(resources.ResourceGroupsClientListResponse{})
		},
		Get: func(
			_ context.Context, name string, _ *resources.ResourceGroupsClientGetOptions,
		) (azfake.Responder[resources.ResourceGroupsClientGetResponse], azfake.ErrorResponder) {
			f.hasGroup(name)
			return answer(resources.ResourceGroupsClientGetResponse{ResourceGroup: f.groups[name]})
		},
		CreateOrUpdate: func(
			_ context.Context, name string, group resources.ResourceGroup, _ *resources.ResourceGroupsClientCreateOrUpdateOptions,
		) (azfake.Responder[resources.ResourceGroupsClientCreateOrUpdateResponse], azfake.ErrorResponder) {
			if f.staysPut(f.groups[name].Location, group.Location) {
				f.groups[name] = group
			}
			return answer(resources.ResourceGroupsClientCreateOrUpdateResponse{})
		},
		BeginDelete: func(
			_ context.Context, name string, _ *resources.ResourceGroupsClientBeginDeleteOptions,
		) (azfake.PollerResponder[resources.ResourceGroupsClientDeleteResponse], azfake.ErrorResponder) {
			delete(f.groups, name)
			maps.DeleteFunc(f.objects, func(id string, _ resources.GenericResource) bool { return strings.Split(id, "/")[3] == name })
			return done(resources.ResourceGroupsClientDeleteResponse{})
		},
	}
}

func (f *fake) resourceServer() *resourcesfake.Server {
	return &resourcesfake.Server{
		BeginCreateOrUpdateByID: func(_ context.Context, id, _ string, object resources.GenericResource,
			_ *resources.ClientBeginCreateOrUpdateByIDOptions) (azfake.PollerResponder[resources.ClientCreateOrUpdateByIDResponse],
			azfake.ErrorResponder) {
			if strings.Contains(id, "/userAssignedIdentities/") {
				object.Properties = map[string]string{"principalId": "principal-" + path.Base(id)}
			}
			if address := strings.Replace(id, "/networkInterfaces/", "/publicIPAddresses/", 1); address != id &&
				strings.Contains(asJSON(object), address) && f.objects[address].Location == nil {
				f.refusal = refusal{http.StatusBadRequest, "InvalidResourceReference"}
			}
			if f.hasGroup(strings.Split(id, "/")[3]) && f.staysPut(f.objects[id].Location, object.Location) {
				f.objects[id], f.changes = object, append(f.changes, asJSON(object))
			}
			return done(resources.ClientCreateOrUpdateByIDResponse{GenericResource: object})
		},
		BeginUpdateByID: func(_ context.Context, _, _ string, change resources.GenericResource,
			_ *resources.ClientBeginUpdateByIDOptions) (azfake.PollerResponder[resources.ClientUpdateByIDResponse], azfake.ErrorResponder) {
			f.changes = append(f.changes, asJSON(change))
			return done(resources.ClientUpdateByIDResponse{})
		},
		GetByID: func(_ context.Context, id, _ string, _ *resources.ClientGetByIDOptions) (azfake.Responder[resources.ClientGetByIDResponse],
			azfake.ErrorResponder) {
			return answer(resources.ClientGetByIDResponse{GenericResource: f.withAddresses(id)})
		},
		BeginDeleteByID: func(_ context.Context, id, _ string,
			_ *resources.ClientBeginDeleteByIDOptions) (azfake.PollerResponder[resources.ClientDeleteByIDResponse], azfake.ErrorResponder) {
			for other, object := range f.objects {
				if strings.Contains(asJSON(object), `"/`+id) && other != id {
					f.refusal = refusal{http.StatusBadRequest, "InUse"}
				}
			}
			if f.refusal.code == "" {
				delete(f.objects, id)
			}
			return done(resources.ClientDeleteByIDResponse{})
		},
		NewListPager: func(options *resources.ClientListOptions) azfake.PagerResponder[resources.ClientListResponse] {
			listed := []*resources.GenericResourceExpanded{{ID: new("/" + usersNetwork), Location: new("westus2")}}
			if strings.Contains(*options.Filter, "storageAccounts") {
				listed[0].ID = new("/" + usersStorage)
				listed = listed[:strings.Count(*options.Filter, "'data'")]
			}
			return page(resources.ClientListResponse{ResourceListResult: resources.ResourceListResult{Value: listed}})
		},
		NewListByResourceGroupPager: func(
			string, *resources.ClientListByResourceGroupOptions,
		) azfake.PagerResponder[resources.ClientListByResourceGroupResponse] {
			var all resources.ClientListByResourceGroupResponse
			for id := range f.objects {
				all.Value = append(all.Value, &resources.GenericResourceExpanded{Name: new(path.Base(id))})
			}
			return page(all)
		},
	}
}

func (f *fake) tagServer() *resourcesfake.TagsServer {
	type reply = resources.TagsClientUpdateAtScopeResponse
	return &resourcesfake.TagsServer{BeginUpdateAtScope: func(
		_ context.Context, scope string, patch resources.TagsPatchResource, _ *resources.TagsClientBeginUpdateAtScopeOptions,
	) (azfake.PollerResponder[reply], azfake.ErrorResponder) {
		if *patch.Operation != resources.TagsPatchOperationMerge {
			f.t.Errorf("the tags of %s were changed by %s", scope, *patch.Operation)
		}
		maps.Copy(f.objects[scope].Tags, patch.Properties.Tags)
		return done(reply{})
	}}
}

func (f *fake) withAddresses(id string) resources.GenericResource {
	object, exists := f.objects[id]
	name, _, _ := strings.Cut(path.Base(id), "_")
	switch m := f.machines[strings.Split(id, "/")[3]+"/"+name]; {
	case !exists:
		f.refusal = refusal{http.StatusNotFound, "ResourceNotFound"}
	case m == nil, m.VM == nil:
	case strings.Contains(id, "/publicIPAddresses/"):
		object.Properties = map[string]string{"ipAddress": m.PublicIP()}
	default:
		object.Properties = json.RawMessage(strings.Replace(asJSON(object.Properties), `"subnet":`,
			`"privateIPAddress":"`+m.PrivateIP()+`","subnet":`, 1))
	}
	return object
}

func (f *fake) list(group string) (listed compute.VirtualMachineListResult) {
	for _, m := range f.machines {
		if group == "" || m.group == group {
			listed.Value = append(listed.Value, &m.listed)
		}
	}
	return listed
}

func (f *fake) machineServer() *computefake.VirtualMachinesServer {
	return &computefake.VirtualMachinesServer{
		NewListPager: func(
			group string, _ *compute.VirtualMachinesClientListOptions,
		) azfake.PagerResponder[compute.VirtualMachinesClientListResponse] {
			f.hasGroup(group)
			return page(compute.VirtualMachinesClientListResponse{VirtualMachineListResult: f.list(group)})
		},
		NewListAllPager: func(*compute.VirtualMachinesClientListAllOptions) azfake.PagerResponder[compute.VirtualMachinesClientListAllResponse] {
			return page(compute.VirtualMachinesClientListAllResponse{VirtualMachineListResult: f.list("")})
		},
		InstanceView: func(
			_ context.Context, group, name string, _ *compute.VirtualMachinesClientInstanceViewOptions,
		) (azfake.Responder[compute.VirtualMachinesClientInstanceViewResponse], azfake.ErrorResponder) {
			var view compute.VirtualMachinesClientInstanceViewResponse
			if m := f.machines[group+"/"+name]; m == nil {
				f.refusal = refusal{http.StatusNotFound, "ResourceNotFound"}
			} else if m.power != "" {
				view.Statuses = []*compute.InstanceViewStatus{{Code: new("PowerState/" + m.power)}}
			}
			return answer(view)
		},
		BeginCreateOrUpdate: func(_ context.Context, group, name string, wanted compute.VirtualMachine,
			_ *compute.VirtualMachinesClientBeginCreateOrUpdateOptions) (azfake.PollerResponder[compute.VirtualMachinesClientCreateOrUpdateResponse],
			azfake.ErrorResponder) {
			f.create(group, name, wanted)
			return done(compute.VirtualMachinesClientCreateOrUpdateResponse{})
		},
		BeginDelete: func(
			_ context.Context, group, name string, _ *compute.VirtualMachinesClientBeginDeleteOptions,
		) (azfake.PollerResponder[compute.VirtualMachinesClientDeleteResponse], azfake.ErrorResponder) {
			f.remove(group, name)
			return done(compute.VirtualMachinesClientDeleteResponse{})
		},
		BeginDeallocate: func(
			_ context.Context, group, name string, _ *compute.VirtualMachinesClientBeginDeallocateOptions,
		) (azfake.PollerResponder[compute.VirtualMachinesClientDeallocateResponse], azfake.ErrorResponder) {
			f.machines[group+"/"+name].Off()
			f.machines[group+"/"+name].power = "deallocated"
			return done(compute.VirtualMachinesClientDeallocateResponse{})
		},
		BeginStart: func(
			_ context.Context, group, name string, _ *compute.VirtualMachinesClientBeginStartOptions,
		) (azfake.PollerResponder[compute.VirtualMachinesClientStartResponse], azfake.ErrorResponder) {
			f.machines[group+"/"+name].On()
			f.machines[group+"/"+name].power = "running"
			return done(compute.VirtualMachinesClientStartResponse{})
		},
	}
}

// create leaves a failed machine behind where the region is sold out, as Azure does.
func (f *fake) create(group, name string, wanted compute.VirtualMachine) {
	f.changes = append(f.changes, asJSON(wanted))
	if m := f.machines[group+"/"+name]; m != nil {
		f.staysPut(m.listed.Location, wanted.Location)
		return
	} else if !f.hasGroup(group) {
		return
	}
	if set := wanted.Properties.AvailabilitySet; set != nil &&
		(f.objects[(*set.ID)[1:]].Location == nil || wanted.Properties.Priority != nil) {
		f.refusal = refusal{http.StatusBadRequest, "OperationNotAllowed"}
		return
	}
	f.serial++
	m := &machine{group: group, listed: wanted}
	m.listed.Name, m.listed.ID = &name, new("/subscriptions/sub/resourceGroups/"+group+"/providers/Microsoft.Compute/virtualMachines/"+name)
	m.listed.Identity.PrincipalID, wanted.Properties.VMID = new(fmt.Sprint("principal-", f.serial)), new(fmt.Sprint("id-", f.serial))
	for id := range wanted.Identity.UserAssignedIdentities {
		m.listed.Identity.PrincipalID = new("principal-" + path.Base(id))
	}
	f.machines[group+"/"+name] = m
	if isSoldOut, _ := path.Match(f.soldOut, *wanted.Location); isSoldOut {
		wanted.Properties.ProvisioningState, f.refusal = new("Failed"), refusal{http.StatusConflict, "AllocationFailed"}
		return
	}
	wanted.Properties.ProvisioningState, m.power = new("Succeeded"), "running"
	m.VM = f.world.Boot(*wanted.Properties.OSProfile.AdminUsername, *wanted.Properties.OSProfile.LinuxConfiguration.SSH.PublicKeys[0].KeyData)
}

// remove takes with a machine only what is below it, so that a sweep has the rest to do.
func (f *fake) remove(group, name string) {
	if m := f.machines[group+"/"+name]; m != nil && m.VM != nil {
		m.Off()
	}
	delete(f.machines, group+"/"+name)
	maps.DeleteFunc(f.objects, func(id string, _ resources.GenericResource) bool {
		return strings.Contains(id, "/"+group+"/providers/Microsoft.Compute/virtualMachines/"+name+"/")
	})
}

func (f *fake) with(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fake) Leftovers() (left []string) {
	f.with(func() {
		left = slices.Concat(slices.Collect(maps.Keys(f.groups)), slices.Collect(maps.Keys(f.objects)), slices.Collect(maps.Keys(f.machines)))
	})
	return slices.DeleteFunc(left, func(name string) bool { return name == usersGroup || name == usersNetwork })
}

// Running counts the machines that are billed.
func (f *fake) Running() (count int) {
	f.with(func() {
		for _, m := range f.machines {
			if m.power == "running" || m.power == "stopped" {
				count++
			}
		}
	})
	return count
}

func (f *fake) Lose(name string) {
	f.with(func() {
		for group := range f.groups {
			f.remove(group, name)
		}
	})
}

func (f *fake) SellOut(region string) { f.with(func() { f.soldOut = region }) }
func (f *fake) IsCreate(req *http.Request) bool {
	return methodOf(req) == "VirtualMachinesClient.BeginCreateOrUpdate"
}
