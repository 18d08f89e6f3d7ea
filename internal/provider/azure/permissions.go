package azure

import (
	"context"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const groupKind = "Microsoft.Resources/subscriptions/resourceGroups"

// needs is the role in docs/clouds/azure.md, by use.
func needs() []vm.Need {
	const all = "read write delete"
	on := func(kind, actions string) (names []string) {
		for action := range strings.FieldsSeq(actions) {
			names = append(names, kind+"/"+action)
		}
		return names
	}
	search := on("Microsoft.Resources/subscriptions", "resources/read")
	return []vm.Need{
		{For: "every launch", Permissions: slices.Concat(
			on(groupKind, all+" resources/read"), on(machineKind, all+" instanceView/read extensions/read extensions/write"), on(diskKind, all),
			on(networkKind, all+" subnets/join/action"), on(firewallKind, all+" join/action"), on(interfaceKind, all+" join/action"),
			on(addressKind, all+" join/action"), on("Microsoft.Resources/subscriptions", "operationresults/read"),
			on("Microsoft.Compute", "locations/operations/read"),
			on("Microsoft.Network", "locations/operations/read locations/operationResults/read"))},
		{For: "a new subscription", Permissions: []string{"Microsoft.Compute/register/action", "Microsoft.Network/register/action"}},
		{For: "asking about quotas first", Permissions: on("Microsoft.Compute", "skus/read locations/usages/read")},
		{For: "stop and start", Permissions: on(machineKind, "deallocate/action start/action")},
		{For: "autostop and managed jobs", Permissions: on(grantKind, "write")},
		{For: "InfiniBand", Permissions: on(setKind, all)},
		{For: "vpc_name", Permissions: search},
		{For: "remote_identity", Permissions: slices.Concat(
			on(identityKind, all+" assign/action"), on(grantKind, all), on(storageKind, "read"), search)},
	}
}

// permission is what one role allows.
type permission struct{ Actions, NotActions []string }

func (p permission) allows(action string) bool {
	flat := func(text string) string { return strings.ReplaceAll(strings.ToLower(text), "/", ":") } // Azure's * also matches a slash
	covers := func(pattern string) bool {
		matches, _ := path.Match(flat(pattern), flat(action))
		return matches
	}
	return slices.ContainsFunc(p.Actions, covers) && !slices.ContainsFunc(p.NotActions, covers)
}

// MissingPermissions implements vm.PermissionChecker.
func (c *cloud) MissingPermissions(ctx context.Context) (missing []vm.Need, _ error) {
	s, err := c.site(provider.Place{Scope: c.subscription() + c.borrowedGroup()}, "")
	if err != nil {
		return nil, err
	}
	const kind = "Microsoft.Authorization/permissions"
	where := s.inSubscription(kind)
	if s.borrowed {
		where = s.id(kind)
	}
	roles, err := list[permission](ctx, s, where, url.Values{"api-version": {versionOf(grantKind)}})
	if err != nil {
		return nil, classify("reading the permissions", err)
	}
	for _, need := range needs() {
		need.Permissions = slices.DeleteFunc(slices.Clone(need.Permissions), func(action string) bool {
			isSpared := s.borrowed && (action == groupKind+"/write" || action == groupKind+"/delete")
			return isSpared || slices.ContainsFunc(roles, func(role permission) bool { return role.allows(action) })
		})
		if len(need.Permissions) > 0 {
			missing = append(missing, need)
		}
	}
	return missing, nil
}
