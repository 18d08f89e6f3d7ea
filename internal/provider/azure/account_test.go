package azure_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	compute "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/aloft-run/aloft/internal/testenv"
)

// This file is the fake's subscription: its role, its quotas and its rate limits.

// documentedRole is the actions of the role in the docs. The fake's user has no others.
var documentedRole = sync.OnceValue(func() []string {
	page, _ := os.ReadFile(filepath.Join(testenv.Root(), "docs", "clouds", "azure.md"))
	_, text, _ := strings.Cut(string(page), "```json")
	text, _, _ = strings.Cut(text, "```")
	var role struct{ Actions []string }
	_ = json.Unmarshal([]byte(text), &role) // then nothing is allowed
	return role.Actions
})

// actionOf names the permission that a request takes.
func actionOf(req *http.Request) string {
	within := "Microsoft.Resources" + req.URL.Path
	if last := strings.LastIndex(req.URL.Path, "/providers/"); last >= 0 {
		within = req.URL.Path[last+len("/providers/"):]
	}
	segments := strings.Split(within, "/")
	action := segments[0]
	for i := 1; i < len(segments); i += 2 {
		action += "/" + segments[i]
	}
	return action + "/" + map[string]string{"GET": "read", "PUT": "write", "PATCH": "write", "DELETE": "delete", "POST": "action"}[req.Method]
}

func (f *fake) checkRole(req *http.Request) {
	action := actionOf(req)
	isAllowed := slices.ContainsFunc(documentedRole(), func(allowed string) bool { return strings.EqualFold(allowed, action) })
	if !isAllowed && action != "Microsoft.Authorization/permissions/read" { // anyone may read their own
		f.t.Errorf("the role in the docs lacks %s", action)
	}
}

// isThrottled keeps the subscription's two token buckets. A throttled request has the same code as a quota's refusal.
func (f *fake) isThrottled(w http.ResponseWriter, req *http.Request) bool {
	if !f.world.IsSimulated() {
		return false
	}
	full, each, size := &f.writesFull, time.Second/10, 200
	if req.Method == http.MethodGet {
		full, each, size = &f.readsFull, time.Second/25, 250
	}
	if time.Until(*full) >= time.Duration(size)*each {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"error": {"code": "OperationNotAllowed", "message": "too many requests"}}`)
		return true
	}
	*full = time.Now().Add(max(0, time.Until(*full)) + each)
	return false
}

// collection answers the lists that have no fake in the SDK, or whose fakes cannot be reached over HTTP. It uses the SDK's models.
func (f *fake) collection(req *http.Request) (items any, found bool) {
	switch path.Base(req.URL.Path) {
	case "skus":
		return sizesIn(req.FormValue("$filter")), true
	case "usages":
		var usages []compute.Usage
		for name, limit := range map[string]int64{"cores": 400, "lowPriorityCores": 300, "dFamily": 400, "gpuFamily": 200} {
			usages = append(usages, compute.Usage{
				Name: &compute.UsageName{Value: &name, LocalizedValue: &name}, CurrentValue: new(int32(4)), Limit: &limit,
			})
		}
		return usages, true
	case "permissions":
		return f.permissions, true
	case "roleAssignments":
		grants := []map[string]string{}
		for id, object := range f.objects {
			principal := strings.Split(req.FormValue("$filter"), "'")[1]
			if strings.Contains(id, "/roleAssignments/") && strings.Contains(asJSON(object), `"`+principal+`"`) {
				grants = append(grants, map[string]string{"id": "/" + id})
			}
		}
		return grants, true
	}
	return nil, false
}

// sizesIn has each size of the price list but the retired NV6. In westus2, the subscription may not have the HB120rs_v3.
func sizesIn(filter string) (sizes []compute.ResourceSKU) {
	for row := range strings.Lines(subject().Prices) {
		cells := strings.Split(row, ",")
		size := compute.ResourceSKU{ResourceType: new("virtualMachines"), Name: &cells[0], Family: new("DFamily")}
		if cells[1] != "" {
			size.Family = new("gpuFamily")
		}
		if cells[0] != "Standard_A2_v2" {
			size.Capabilities = []*compute.ResourceSKUCapabilities{{Name: new("AcceleratedNetworkingEnabled"), Value: new("True")}}
		}
		if cells[0] == "Standard_HB120rs_v3" && filter == "location eq 'westus2'" {
			size.Restrictions = []*compute.ResourceSKURestrictions{{
				Type:       new(compute.ResourceSKURestrictionsTypeLocation),
				ReasonCode: new(compute.ResourceSKURestrictionsReasonCodeNotAvailableForSubscription),
			}}
		}
		if cells[0] != "Standard_NV6" {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
