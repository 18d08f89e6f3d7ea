package nebius

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

// Nebius restarts a machine that powers itself off, so a machine ends itself through the API. It can be given a service account only
// as it is made. So each cluster has one, which has no rights until a timer is set, and then has a role on the cluster's machines alone.

const (
	serviceAccounts collection[none]       = "/iam/v1/service-accounts"
	groups          collection[none]       = "/iam/v1/groups"
	memberships     collection[memberSpec] = "/iam/v1/group-memberships"
	permits         collection[permitSpec] = "/iam/v1/access-permits"

	// grantDelay is how long a new role may take to have its effect.
	grantDelay = 3 * time.Minute

	grantAdvice = "giving its machines a role needs the role admin on the project; " +
		"or set nebius.remote_identity to the ID of a service account that is an editor there"
)

type memberSpec struct {
	MemberID string `json:"memberId"`
}

type permitSpec struct {
	ResourceID string `json:"resourceId"`
	Role       string `json:"role"`
}

// prepareIdentity returns the service account for a cluster's machines, if they are to have one.
func (c *cloud) prepareIdentity(ctx context.Context, order vm.Order) (string, error) {
	hasTimer := order.Request.Autostop != nil && !order.Request.Autostop.Off
	switch identity := order.Settings.RemoteIdentity.For(order.Ref.Name); {
	case strings.HasPrefix(identity, "serviceaccount-"):
		return identity, nil
	case identity != "" && identity != config.ServiceAccount && identity != config.NoUpload:
		return "", provider.Errorf(provider.ThisProvider,
			"cannot honour nebius.remote_identity: %s; give a service account's ID, or remove it, as aloft uploads no credentials", identity)
	}
	account, err := serviceAccounts.ensure(ctx, c.api(), sharedBy(order.Ref), none{})
	if !hasTimer && (isForbidden(err) || rest.Failure(err).Mentions("quota")) {
		return "", nil
	} else if err == nil && hasTimer { // if this is refused, no machine has been billed yet
		_, err = c.ensureMember(ctx, order.Ref, account)
	}
	return account, explainGrant(err)
}

func explainGrant(err error) error {
	if isForbidden(err) {
		return provider.Errorf(provider.ThisRegion, "cannot honour autostop: %s (%s)", grantAdvice, rest.Failure(err).Call)
	}
	return err
}

// ensureMember returns the cluster's group, as only a group can hold a role.
func (c *cloud) ensureMember(ctx context.Context, ref provider.Ref, account string) (string, error) {
	group, err := groups.ensure(ctx, c.api(), sharedBy(ref), none{})
	if err == nil {
		_, err = memberships.create(ctx, c.api(), metadata{ParentID: group}, memberSpec{account})
	}
	return group, err
}

// setRole leaves a cluster's group with one role on a machine, or for "" with none.
func (c *cloud) setRole(ctx context.Context, group string, m vm.Machine, role string) error {
	held, err := permits.list(ctx, c.api(), group)
	for _, permit := range held {
		switch {
		case permit.Spec.ResourceID != m.ID:
		case permit.Spec.Role == role:
			role = ""
		default:
			err = errors.Join(err, permits.remove(ctx, c.api(), permit.id()))
		}
	}
	if err == nil && role != "" {
		_, err = permits.create(ctx, c.api(), metadata{ParentID: group}, permitSpec{m.ID, role})
	}
	return err
}

// Recipe implements vm.AutostopPreparer.
func (c *cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	if m.Principal == "" {
		return wire.Recipe{}, errors.New("the machines have no service account to end themselves with, as aloft could not make one")
	}
	request, role := deletion(m), "editor"
	if stop {
		request, role = power("stop", m), "compute.instance-power-operator"
	}
	own, err := serviceAccounts.named(ctx, c.api(), ref.Scope, vm.Label(ref))
	if own.id() == m.Principal { // the user's own account has the roles that the user gave it
		var group string
		if group, err = c.ensureMember(ctx, ref, m.Principal); err == nil {
			err = c.setRole(ctx, group, m, role)
		}
	}
	end, read := c.api().Describe(request), c.api().Describe(rest.Request{Method: http.MethodGet, Path: instances.pathOf(m.ID)})
	end.TokenFrom = &wire.HTTPCall{
		Method: http.MethodGet, Headers: map[string]string{"Metadata": "true"},
		URL: cmp.Or(c.vars["ALOFT_NEBIUS_METADATA_URL"], "http://metadata.nebius.internal") + "/v1/iam/sa/token",
	}
	read.TokenFrom = end.TokenFrom
	proof := &wire.Proof{Call: read, GrantDelay: grantDelay, Advice: "its service account needs the role " + role + " on the machine"}
	return wire.Recipe{Calls: []wire.HTTPCall{end}, Proof: proof}, explainGrant(err)
}

// CancelAutostop implements vm.AutostopCanceller.
func (c *cloud) CancelAutostop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	group, err := groups.named(ctx, c.api(), ref.Scope, vm.Label(ref))
	if group.id() != "" {
		return c.setRole(ctx, group.id(), m, "")
	} else if isForbidden(err) { // such credentials granted nothing
		return nil
	}
	return err
}

// sweepIdentity leaves a group's members and roles to go with the group.
func (c *cloud) sweepIdentity(ctx context.Context, ref provider.Ref) error {
	for _, kind := range []collection[none]{groups, serviceAccounts} {
		err := kind.removeShared(ctx, c.api(), ref, nil)
		mayNotList := isForbidden(err) && strings.HasPrefix(rest.Failure(err).Call, http.MethodGet)
		if err != nil && !mayNotList {
			return err
		}
	}
	return nil
}
