package gcp

import (
	"context"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// permissions spells out groups such as "compute.disks: create setLabels".
func permissions(groups ...string) (all []string) {
	for _, group := range groups {
		kind, verbs, _ := strings.Cut(group, ":")
		for verb := range strings.FieldsSeq(verbs) {
			all = append(all, kind+"."+verb)
		}
	}
	return all
}

// needs is the role in docs/clouds/gcp.md.
func needs() []vm.Need {
	return []vm.Need{
		{For: "every launch", Permissions: permissions(
			"compute.disks: create setLabels", "compute.firewalls: create delete get update", "compute.globalOperations: get",
			"compute.instances: create delete list resume setLabels setMetadata setServiceAccount setTags start stop",
			"compute.networks: updatePolicy", "compute.projects: get", "compute.regions: get", "compute.subnetworks: list use useExternalIp",
			"compute.zoneOperations: get",
		)},
		{For: "autodown that deletes", Permissions: permissions(
			"compute.instances: getIamPolicy setIamPolicy", "iam.serviceAccounts: actAs create get",
		)},
		{For: "reservations", Permissions: permissions("compute.reservations: list")},
		{For: "flex-start", Permissions: permissions(
			"compute.instanceGroupManagers: create delete get update", "compute.instanceGroups: create delete",
			"compute.instanceTemplates: create delete get useReadOnly",
		)},
		{For: "GPUDirect and compact placement", Permissions: permissions(
			"compute.networks: create delete list", "compute.regionOperations: get", "compute.resourcePolicies: create delete get use",
			"compute.subnetworks: create delete",
		)},
		{For: "TPUs", Permissions: permissions("tpu.nodes: create delete get list start stop", "tpu.operations: get")},
	}
}

type permissionList struct {
	Permissions []string `json:"permissions"`
}

// MissingPermissions implements vm.PermissionChecker.
func (c *cloud) MissingPermissions(ctx context.Context) (missing []vm.Need, _ error) {
	project, err := c.login.project(ctx)
	if err != nil {
		return nil, err
	}
	var asked permissionList
	for _, need := range needs() {
		asked.Permissions = append(asked.Permissions, need.Permissions...)
	}
	held, err := rest.Do[permissionList](ctx, c.projects, rest.Post(rest.Path("projects", project)+":testIamPermissions", asked))
	if err != nil {
		return nil, err
	}
	for _, need := range needs() {
		need.Permissions = slices.DeleteFunc(need.Permissions, func(p string) bool { return slices.Contains(held.Permissions, p) })
		if len(need.Permissions) > 0 {
			missing = append(missing, need)
		}
	}
	return missing, nil
}
