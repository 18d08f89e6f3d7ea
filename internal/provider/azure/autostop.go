package azure

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/google/uuid"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// machineContributor is the built-in role Virtual Machine Contributor.
	machineContributor = "9980e02c-c2be-4d73-94e8-173b1dc7cf3c"
	// grantDelay is the longest that Azure says a new role assignment takes to have effect.
	grantDelay = 10 * time.Minute
)

// Recipe implements vm.AutostopPreparer. A machine that only powers off is still billed, so it must call the API.
func (c *cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	s, err := c.siteOf(ref)
	if err != nil {
		return wire.Recipe{}, err
	}
	// On the group, the same role would let a task make more machines.
	machine, version := s.id(machineKind, m.Name), versionOf(machineKind)
	if err := s.grant(ctx, "letting the machine end itself", m.Principal, machineContributor, machine); err != nil {
		return wire.Recipe{}, err
	}
	call := c.nodeCall(http.MethodDelete, machine, version)
	if stop {
		call = c.nodeCall(http.MethodPost, machine+"/deallocate", version)
	}
	// The role that allows this read also allows the call.
	proof := wire.Proof{
		Call: c.nodeCall(http.MethodGet, machine+"/instanceView", version), GrantDelay: grantDelay,
		Advice: "check that no policy or deny assignment blocks the machine's managed identity",
	}
	return wire.Recipe{Calls: []wire.HTTPCall{call}, Proof: &proof}, nil
}

// grant gives an identity a built-in role on one resource.
func (s *site) grant(ctx context.Context, doing, principal, role, scope string) error {
	id := scope + "/providers/" + grantKind + "/" + uuid.NewSHA1(uuid.NameSpaceURL, []byte(scope+principal+role)).String()
	_, err := put(ctx, s, id, resource[roleAssignment]{Properties: roleAssignment{
		Role:      "/subscriptions/" + s.subscription + "/providers/Microsoft.Authorization/roleDefinitions/" + role,
		Principal: principal, Kind: "ServicePrincipal",
	}})
	if err != nil && !is(err, "RoleAssignmentExists") {
		return fmt.Errorf("%w; this needs the role Owner or Role Based Access Control Administrator", classify(doing, err))
	}
	return nil
}

// nodeCall is a call that a machine makes with its managed identity.
func (c *cloud) nodeCall(method, path, version string) wire.HTTPCall {
	return wire.HTTPCall{Method: method, URL: c.endpoint() + path + "?api-version=" + version, TokenFrom: new(c.tokenFor(management))}
}

// tokenFor is how a machine gets its identity's token for a service.
func (c *cloud) tokenFor(service string) wire.HTTPCall {
	return c.metadata("identity/oauth2/token?api-version=2018-02-01&resource=" + url.QueryEscape(service+"/"))
}
