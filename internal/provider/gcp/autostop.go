package gcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// instanceAdmin is the narrowest of Google's own roles that can delete an instance.
	instanceAdmin    = "roles/compute.instanceAdmin.v1"
	deletePermission = "compute.instances.delete"
	// grantDelay is how long Google says that a change of policy can take.
	grantDelay = 7 * time.Minute
)

// Recipe implements vm.AutostopPreparer. An instance that powers off is stopped, so only deleting itself takes a right.
func (c *cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	if isTPU(ref.Place) {
		return c.tpuRecipe(ref, m, stop)
	} else if stop || m.Principal == "" {
		return wire.Recipe{PowerOff: true}, c.CancelAutostop(ctx, ref, m)
	}
	if err := c.setMayDelete(ctx, ref, m, true); err != nil {
		return wire.Recipe{}, err
	}
	client, deletion := c.action(ref, m, "")
	test := rest.Post(deletion.Path+"/testIamPermissions", map[string][]string{"permissions": {deletePermission}})
	return wire.Recipe{Calls: []wire.HTTPCall{c.nodeCall(client, deletion)}, OrPowerOff: true, Proof: &wire.Proof{
		Call: c.nodeCall(client, test), Says: deletePermission, GrantDelay: grantDelay,
		Advice: "give " + m.Principal + " the role " + instanceAdmin + " on the instance",
	}}, nil
}

func (c *cloud) tpuRecipe(ref provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	if m.Principal == "" {
		return wire.Recipe{}, errors.New("it has no service account; launch it with gcp.remote_identity set to SERVICE_ACCOUNT")
	}
	client, end := c.action(ref, m, "")
	read := rest.Request{Method: http.MethodGet, Path: end.Path}
	if stop {
		_, end = c.action(ref, m, "stop")
	}
	return wire.Recipe{Calls: []wire.HTTPCall{c.nodeCall(client, end)}, Proof: &wire.Proof{
		Call: c.nodeCall(client, read), Advice: "give the project's default service account the role roles/tpu.admin",
	}}, nil
}

// CancelAutostop implements vm.AutostopCanceller.
func (c *cloud) CancelAutostop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	if isTPU(ref.Place) || m.Principal == "" {
		return nil
	}
	return c.setMayDelete(ctx, ref, m, false)
}

// nodeCall is a call that a machine makes as its service account.
func (c *cloud) nodeCall(client *rest.Client, req rest.Request) wire.HTTPCall {
	call := client.Describe(req)
	call.TokenFrom = new(c.metadata("instance/service-accounts/default/token"))
	return call
}

// policy is who may do what with one instance or bucket. Its etag makes a write fail if another has crossed it.
type policy struct {
	Version  int       `json:"version,omitempty"`
	ETag     string    `json:"etag,omitempty"`
	Bindings []binding `json:"bindings"`
}

type binding struct {
	Role      string          `json:"role"`
	Members   []string        `json:"members"`
	Condition json.RawMessage `json:"condition,omitempty"`
}

// set gives a service account a role or takes it away, and reports whether that changed the policy.
func (p *policy) set(role, account string, granted bool) (changed bool) {
	member := "serviceAccount:" + account
	at := slices.IndexFunc(p.Bindings, func(b binding) bool {
		return b.Role == role && b.Condition == nil && slices.Contains(b.Members, member)
	})
	switch {
	case granted == (at >= 0):
		return false
	case granted:
		p.Bindings = append(p.Bindings, binding{Role: role, Members: []string{member}})
	default:
		p.Bindings[at].Members = slices.DeleteFunc(p.Bindings[at].Members, func(other string) bool { return other == member })
		p.Bindings = slices.DeleteFunc(p.Bindings, func(b binding) bool { return len(b.Members) == 0 })
	}
	return true
}

// setMayDelete gives a machine's account a role on that machine alone, or takes it away. The grant goes with the machine.
// A user who may not set it is no fault: the account may have the right already, and the machine can power off if not.
func (c *cloud) setMayDelete(ctx context.Context, ref provider.Ref, m vm.Machine, may bool) error {
	instance := zoneOf(ref.Place) + rest.Path("instances", m.Name)
	current, err := rest.Get[policy](ctx, c.compute, instance+"/getIamPolicy", url.Values{"optionsRequestedPolicyVersion": {"3"}})
	if err == nil && current.set(instanceAdmin, m.Principal, may) {
		err = c.compute.Send(ctx, rest.Post(instance+"/setIamPolicy", map[string]policy{"policy": current}))
	}
	if err != nil && !mayNotRead(err) {
		return fmt.Errorf("setting whether the machine may delete itself: %w", classify(err))
	}
	return nil
}
