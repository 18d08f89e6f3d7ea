package azure_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	computefake "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9/fake"
	resourcesfake "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3/fake"
)

// The SDK's fakes are meant for one process, where a request carries the name of its method.
// These routes give them that name, so that the command and the agents can reach them too.
var routes = [][2]string{
	{`GET /subscriptions/[^/]+/resourcegroups`, "ResourceGroupsClient.NewListPager"},
	{`GET /subscriptions/[^/]+/resourcegroups/[^/]+`, "ResourceGroupsClient.Get"},
	{`PUT /subscriptions/[^/]+/resourcegroups/[^/]+`, "ResourceGroupsClient.CreateOrUpdate"},
	{`DELETE /subscriptions/[^/]+/resourcegroups/[^/]+`, "ResourceGroupsClient.BeginDelete"},
	{`GET .*/resourceGroups/.*/virtualMachines`, "VirtualMachinesClient.NewListPager"},
	{`GET .*/virtualMachines`, "VirtualMachinesClient.NewListAllPager"},
	{`GET .*/virtualMachines/[^/]+/instanceView`, "VirtualMachinesClient.InstanceView"},
	{`PUT .*/virtualMachines/[^/]+`, "VirtualMachinesClient.BeginCreateOrUpdate"},
	{`DELETE .*/virtualMachines/[^/]+`, "VirtualMachinesClient.BeginDelete"},
	{`POST .*/virtualMachines/[^/]+/start`, "VirtualMachinesClient.BeginStart"},
	{`POST .*/virtualMachines/[^/]+/deallocate`, "VirtualMachinesClient.BeginDeallocate"},
	{`GET .*/resourceGroups/[^/]+/resources`, "Client.NewListByResourceGroupPager"},
	{`GET .*/resources`, "Client.NewListPager"},
	{`GET .*`, "Client.GetByID"},
	{`PUT .*`, "Client.BeginCreateOrUpdateByID"},
	{`PATCH .*/providers/Microsoft.Resources/tags/default`, "TagsClient.BeginUpdateAtScope"},
	{`PATCH .*`, "Client.BeginUpdateByID"},
	{`DELETE .*`, "Client.BeginDeleteByID"},
}

var patterns = sync.OnceValue(func() (compiled []*regexp.Regexp) {
	for _, route := range routes {
		compiled = append(compiled, regexp.MustCompile("^"+route[0]+"$"))
	}
	return compiled
})

// retailPrices has two pages, with meters that are not for a Linux machine, and none for westus2.
var retailPrices = map[string]string{
	"0": `{"NextPageLink": "http://127.0.0.1/not-to-be-followed", "Items": [
  {"armRegionName": "eastus", "retailPrice": 0.9, "skuName": "D8s v5", "productName": "Virtual Machines Dsv5 Series Windows"},
  {"armRegionName": "eastus", "retailPrice": 0.7, "skuName": "D8s v5 Low Priority", "productName": "Virtual Machines Dsv5 Series"}]}`,
	"2": `{"NextPageLink": null, "Items": [
  {"armRegionName": "eastus", "retailPrice": 0.5, "skuName": "D8s v5", "productName": "Virtual Machines Dsv5 Series"},
  {"armRegionName": "eastus", "retailPrice": 0.2, "skuName": "D8s v5 Spot", "productName": "Virtual Machines Dsv5 Series"}]}`,
}

func methodOf(req *http.Request) string {
	for i, pattern := range patterns() {
		if pattern.MatchString(req.Method + " " + req.URL.Path) {
			return routes[i][1]
		}
	}
	return ""
}

func (f *fake) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if strings.HasPrefix(req.URL.Path, "/metadata/") {
		f.metadata(w, req)
		return
	} else if req.URL.Path == "/api/retail/prices" {
		fmt.Fprint(w, retailPrices[req.URL.Query().Get("$skip")])
		return
	}
	if principal, isNode := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer node "); isNode && !f.mayEnd(principal, req.URL.Path) {
		w.WriteHeader(http.StatusForbidden)
		return
	} else if !isNode {
		f.checkRole(req)
	}
	if f.isThrottled(w, req) {
		return
	}
	f.requests++
	if items, found := f.collection(req); found {
		fmt.Fprintf(w, `{"value": %s}`, asJSON(items))
		return
	}
	method := methodOf(req)
	var transport policy.Transporter = resourcesfake.NewServerTransport(f.resourceServer())
	switch {
	case strings.HasPrefix(method, "ResourceGroups"):
		transport = resourcesfake.NewResourceGroupsServerTransport(f.groupServer())
	case strings.HasPrefix(method, "VirtualMachines"):
		transport = computefake.NewVirtualMachinesServerTransport(f.machineServer())
	case strings.HasPrefix(method, "Tags"): // the fake reads the scope as one segment
		scope, rest, _ := strings.Cut(req.URL.Path[1:], "/providers/Microsoft.Resources/")
		req.URL.RawPath = "/" + url.PathEscape(scope) + "/providers/Microsoft.Resources/" + rest
		transport = resourcesfake.NewTagsServerTransport(f.tagServer())
	case strings.HasSuffix(method, "ByID"): // the fake reads only one segment
		req.URL.RawPath = "/" + url.PathEscape(req.URL.Path[1:])
	}
	req.URL.Scheme, req.URL.Host = "http", req.Host
	if req.ContentLength == 0 {
		req.Body = nil
	}
	f.refusal = refusal{}
	res, err := transport.Do(req.WithContext(context.WithValue(context.WithoutCancel(req.Context()), runtime.CtxAPINameKey{}, method)))
	if f.refusal.code != "" {
		w.WriteHeader(f.refusal.status)
		fmt.Fprintf(w, `{"error": {"code": %q, "message": "as the test arranged"}}`, f.refusal.code)
		return
	} else if err != nil {
		f.t.Errorf("%s %s: %v", req.Method, req.URL, err)
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	maps.Copy(w.Header(), res.Header)
	w.WriteHeader(res.StatusCode)
	if res.Body != nil {
		defer res.Body.Close()
		_, _ = io.Copy(w, res.Body)
	}
}
