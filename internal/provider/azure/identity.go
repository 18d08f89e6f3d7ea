package azure

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// blobContributor is the built-in role Storage Blob Data Contributor.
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

// makeIdentity gives a cluster an identity that may use the task's containers and nothing else. It is made before the machines,
// so that the roles can take effect while those boot. A container of another subscription is left to a key that the task gives.
func (c *cloud) makeIdentity(ctx context.Context, s *site, order vm.Order) error {
	made, err := put(ctx, s, s.own(identityKind, vm.Label(order.Ref)), placed(order, managedIdentity{}))
	if err != nil {
		return classify("creating the cluster's identity", err)
	}
	var granted []string
	for _, uri := range order.Request.Buckets {
		host, path, _ := strings.Cut(strings.TrimPrefix(uri, "https://"), "/")
		account, isAzures := strings.CutSuffix(host, blobDomain)
		if !isAzures {
			continue
		}
		accounts, err := s.find(ctx, storageKind, account)
		if err != nil {
			return classify("looking for the storage account "+account, err)
		}
		container, _, _ := strings.Cut(path, "/")
		for _, found := range accounts {
			scope := value(found.ID) + "/blobServices/default/containers/" + container
			if err := s.grant(ctx, "letting the machines use "+uri, made.Properties.Principal, blobContributor, scope); err != nil {
				return err
			}
			granted = append(granted, "https://"+host+"/"+container)
		}
	}
	c.containers.Store(order.Ref.CloudName, granted)
	return nil
}

// awaitRoles takes $token_url and the containers as arguments. After ten minutes it leaves it to the mount to say what is wrong.
const awaitRoles = `for try in $(seq 120); do
  [ $# -gt 0 ] || break
  token=$(curl -fsS -m 10 --noproxy '*' -H Metadata:true "$token_url" | sed 's/.*"access_token": *"\([^"]*\)".*/\1/')
  status=$(echo "Authorization: Bearer $token" | curl -s -m 10 -o /dev/null -w '%{http_code}' -H @- -H x-ms-version:2023-11-03 \
    "$1?restype=container&comp=list&maxresults=1")
  case $status in 401 | 403) sleep 5 ;; *) shift ;; esac
done`

// ExtraSetup implements vm.MachineSetupProvider.
func (c *cloud) ExtraSetup(order vm.Order) vm.MachineSetup {
	setup := infiniBandSetup(order)
	granted, _ := c.containers.Load(order.Ref.CloudName)
	if containers, _ := granted.([]string); len(containers) > 0 {
		setup.Name = strings.TrimPrefix(setup.Name+" and access to the task's containers", " and ")
		setup.Script += fmt.Sprintf("\ntoken_url=%s\nset -- %s\n%s",
			shellquote.Word(c.tokenFor("https://storage.azure.com").URL), shellquote.Join(containers...), awaitRoles)
	}
	return setup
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
