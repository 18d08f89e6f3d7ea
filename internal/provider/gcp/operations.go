package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

func fields(list string) url.Values { return url.Values{"fields": {list}} }

// operation is a change that Compute Engine has accepted. It can still fail, as for lack of capacity.
type operation struct {
	Name   string   `json:"name"`
	Status string   `json:"status"`
	Error  failures `json:"error"`
}

// failures has several entries for a request for several machines, of which the first may say only that too few were made.
type failures struct {
	Errors []struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	} `json:"errors"`
}

func (f failures) String() string {
	var said []string
	for _, failure := range f.Errors {
		said = append(said, fmt.Sprintf("%s (%s)", failure.Message, failure.Code))
	}
	return fmt.Sprintf("%.1000s", strings.Join(slices.Compact(said), "; "))
}

// change makes a request of Compute Engine under a zone, a region or global, and waits for its outcome.
// That what it would create exists, or that what it would delete does not, is success.
func (c *cloud) change(ctx context.Context, under string, req rest.Request) error {
	req.Path = under + req.Path
	op, err := rest.Do[operation](ctx, c.compute, req)
	if status := rest.StatusOf(err); status == http.StatusConflict || status == http.StatusNotFound && req.Method == http.MethodDelete {
		return nil
	} else if err != nil {
		return classify(err)
	}
	for op.Status != "DONE" {
		if op, err = rest.Get[operation](ctx, c.compute, under+rest.Path("operations", op.Name), nil); err == nil && op.Status != "DONE" {
			err = wake.After(ctx, time.Second)
		}
		if err != nil {
			return fmt.Errorf("following the request: %v", err) //nolint:errorlint // it is no refusal of the change
		}
	}
	for _, failure := range op.Error.Errors {
		if failure.Code != "RESOURCE_ALREADY_EXISTS" && (failure.Code != "RESOURCE_NOT_FOUND" || req.Method != http.MethodDelete) {
			return refusal(errors.New(op.Error.String()))
		}
	}
	return nil
}

// changeWhenFree is change for an object that another change, such as an interrupted one, may still hold.
func (c *cloud) changeWhenFree(ctx context.Context, under string, req rest.Request) error {
	const heldFor = 2 * time.Minute
	isHeld := func(err error) bool {
		return strings.Contains(err.Error(), "is not ready") || strings.Contains(err.Error(), "is already being used")
	}
	return vm.Retry(ctx, heldFor, isHeld, func() error { return c.change(ctx, under, req) })
}

// removeIfThere looks first, as a user who may not delete such objects is refused even for one that does not exist.
func (c *cloud) removeIfThere(ctx context.Context, under, path string) error {
	switch err := c.compute.Send(ctx, rest.Request{Method: http.MethodGet, Path: under + path}); {
	case err == nil:
		return c.changeWhenFree(ctx, under, rest.Delete(path))
	case rest.StatusOf(err) != http.StatusNotFound && !mayNotRead(err):
		return classify(err)
	}
	return nil
}

// makeOnce calls build, unless this launch has lately given the object that shape.
func (c *cloud) makeOnce(ref provider.Ref, object, shape string, build func() error) error {
	_, err := c.made.Make(ref, projectOf(ref.Place)+" "+object, shape, func() (struct{}, error) { return struct{}{}, build() })
	return err
}

// mayNotRead reports whether a read was refused for lack of permission. Someone who may not read such objects has made none.
func mayNotRead(err error) bool {
	failure := rest.Failure(err)
	return failure.Status == http.StatusForbidden && failure.Mentions("permission")
}

// classify gives a failed request its scope, unless it may have worked.
func classify(err error) error {
	switch failure := rest.Failure(err); {
	case failure.Status/100 != 4:
		return err
	// The TPU API answers a lack of quota or of capacity with 429 too.
	case failure.IsThrottling() && (failure.Status == http.StatusForbidden || !failure.Mentions("quota", "capacity")):
		return err
	case failure.Status == http.StatusUnauthorized:
		return provider.Errorf(provider.ThisProvider, "the credentials were refused: %w; %s", err, setup)
	}
	return refusal(err)
}

const askForQuota = "ask for more under IAM & Admin, Quotas"

// refusal goes by Google's words, as one code stands for causes of different reach.
func refusal(err error) error {
	says := func(phrases ...string) bool { return (&rest.Error{Message: err.Error()}).Mentions(phrases...) }
	switch {
	case says("has not been used in project", "it is disabled"):
		return provider.Errorf(provider.ThisProvider, "%w; run `gcloud services enable compute.googleapis.com tpu.googleapis.com`", err)
	case says("compute.requireoslogin"):
		return provider.Errorf(provider.ThisProvider, "%w; aloft logs in with its own key, so have the project exempted from that policy", err)
	case says("compute.vmexternalipaccess"):
		return provider.Errorf(provider.ThisProvider, "%w; set gcp.use_internal_ips, with gcp.ssh_proxy_command if you are outside the VPC", err)
	case says("quota 'networks'", "quota 'subnetworks'", "cpus_all_regions", "gpus_all_regions", "cpus-all-regions", "gpus-all-regions"):
		return provider.Errorf(provider.ThisTypeAnywhere, "%w; %s", err, askForQuota)
	case says("quota") && says(" in zone "):
		return provider.Errorf(provider.ThisOffer, "%w; %s", err, askForQuota)
	case says("quota"):
		return provider.Errorf(provider.ThisTypeInRegion, "%w; %s", err, askForQuota)
	case says("permission denied on 'locations", "location policy", "location_policy", "gcp.resourcelocations"):
		return provider.Errorf(provider.ThisZone, "%w", err)
	case says("permission", "constraints/", "billing", "smaller than the image", "/images/", "service_account_access_denied"):
		return provider.Errorf(provider.ThisProvider, "%w", err)
	}
	return provider.Errorf(provider.ThisOffer, "%w", err)
}

// last is the name at the end of one of Google's links.
func last(link string) string { return strings.TrimPrefix(path.Base(link), ".") }

// relative is one of Google's links without its host.
func relative(link string) string { return link[max(0, strings.Index(link, "projects/")):] }
