package azure

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// These are the built-in roles Storage Blob Data Reader and Contributor.
	blobReader      = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
	blobContributor = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
	blobDomain      = ".blob.core.windows.net"
)

type managedIdentity struct {
	Principal string `json:"principalId,omitempty"`
}

func wantsOwnIdentity(order vm.Order) bool {
	return order.Settings.RemoteIdentity.For(order.Ref.Name) == config.ServiceAccount
}

// identity is the user's, the cluster's, or else one of the machine's own, which has no rights until autostop is set.
func (s *site) identity(order vm.Order) (*armcompute.VirtualMachineIdentity, error) {
	id := order.Settings.RemoteIdentity.For(order.Ref.Name)
	switch {
	case slices.Contains([]string{"", config.LocalCredentials, config.NoUpload}, id):
		return &armcompute.VirtualMachineIdentity{Type: new(armcompute.ResourceIdentityTypeSystemAssigned)}, nil
	case wantsOwnIdentity(order):
		id = s.own(identityKind, vm.Label(order.Ref))
	case strings.HasPrefix(id, "/"):
	case s.borrowed:
		id = s.id(identityKind, id)
	default:
		return nil, fmt.Errorf(
			"the identity %s cannot be found by its name alone; give its whole id, or set azure.resource_group_vm to its group", id)
	}
	return &armcompute.VirtualMachineIdentity{
		Type:                   new(armcompute.ResourceIdentityTypeUserAssigned),
		UserAssignedIdentities: map[string]*armcompute.UserAssignedIdentitiesValue{id: {}},
	}, nil
}

// makeIdentity gives a cluster an identity that has no rights yet.
func (s *site) makeIdentity(ctx context.Context, order vm.Order) error {
	_, err := put(ctx, s, s.own(identityKind, vm.Label(order.Ref)), placed(order, managedIdentity{}))
	return classify("creating the cluster's identity", err)
}

// GrantBuckets implements vm.BucketGranter for a cluster that has an identity of its own, with a role on each container alone.
func (c *cloud) GrantBuckets(ctx context.Context, ref provider.Ref, _ []vm.Machine, grants []provider.BucketGrant) (time.Duration, error) {
	if c.env.Config.Cloud(name).RemoteIdentity.For(ref.Name) != config.ServiceAccount {
		return 0, provider.ErrNoGrants
	}
	s, err := c.siteOf(ref)
	if err != nil {
		return 0, err
	}
	own, err := get[managedIdentity](ctx, s, s.own(identityKind, vm.Label(ref)))
	if err != nil {
		return 0, classify("reading the cluster's identity", err)
	}
	for _, grant := range grants {
		if err := s.grantContainer(ctx, own.Properties.Principal, grant); err != nil {
			return 0, err
		}
	}
	return grantDelay, nil
}

func (s *site) grantContainer(ctx context.Context, principal string, grant provider.BucketGrant) error {
	account, _, _ := strings.Cut(strings.TrimPrefix(grant.URI, "https://"), blobDomain)
	found, err := s.find(ctx, storageKind, account)
	if err != nil {
		return classify("looking for the storage account "+account, err)
	} else if len(found) == 0 {
		return fmt.Errorf("the subscription has no storage account %s", account)
	}
	role := blobReader
	if grant.Write {
		role = blobContributor
	}
	container := value(found[0].ID) + "/blobServices/default/containers/" + grant.Name
	return s.grant(ctx, "letting the machines use "+grant.URI, principal, role, container)
}

// revokeRoles removes those of a cluster's own identity, which would outlast it on the containers. They then give nobody any right,
// so credentials that may not remove them are no fault.
func (s *site) revokeRoles(ctx context.Context, ref provider.Ref) error {
	own, err := get[managedIdentity](ctx, s, s.own(identityKind, vm.Label(ref)))
	var grants []reference
	if err == nil && own.Properties.Principal != "" {
		query := url.Values{"api-version": {versionOf(grantKind)}, "$filter": {"principalId eq " + quoted(own.Properties.Principal)}}
		grants, err = list[reference](ctx, s, s.inSubscription(grantKind), query)
	}
	for i := 0; i < len(grants) && err == nil; i++ {
		err = s.remove(ctx, grants[i].ID)
	}
	if isAbsent(err) || is(err, forbidden) {
		return nil
	}
	return err
}
