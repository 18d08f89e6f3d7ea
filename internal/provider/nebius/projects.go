package nebius

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type projectSpec struct{ Region string }

const projects collection[projectSpec] = "/iam/v2/projects"

// tenancy is who the credentials are, and what they can reach.
type tenancy struct {
	tenant string
	// subject is the account that groups have as a member.
	subject string
	// projects is oldest first.
	projects []resource[projectSpec]
}

type profile struct {
	UserProfile struct {
		Tenants []struct{ TenantID, TenantUserAccountID string }
	}
	ServiceAccountProfile struct{ Info struct{ Metadata metadata } }
}

func (c *cloud) whoAmI(ctx context.Context) (tenancy, error) {
	return c.tenancy.Get("", func() (tenancy, error) {
		me, err := rest.Get[profile](ctx, c.api(), "/iam/v1/profiles", nil)
		if err != nil {
			return tenancy{}, err
		}
		t := tenancy{tenant: cmp.Or(c.settings.tenant, readWord(c.vars, "~/.nebius/NEBIUS_TENANT_ID.txt"))}
		if account := me.ServiceAccountProfile.Info.Metadata; account.ID != "" {
			return c.asServiceAccount(ctx, t, account)
		}
		for _, member := range me.UserProfile.Tenants {
			if member.TenantID == t.tenant || t.tenant == "" && len(me.UserProfile.Tenants) == 1 {
				t.tenant, t.subject = member.TenantID, member.TenantUserAccountID
			}
		}
		if t.tenant == "" {
			return t, errors.New("your user is not in exactly one tenant; put one's ID in ~/.nebius/NEBIUS_TENANT_ID.txt or nebius.tenant_id")
		}
		return c.withProjects(ctx, t)
	})
}

func (c *cloud) asServiceAccount(ctx context.Context, t tenancy, account metadata) (tenancy, error) {
	own, err := rest.Get[resource[projectSpec]](ctx, c.api(), projects.pathOf(account.ParentID), nil)
	if err == nil {
		t.tenant, t.projects = cmp.Or(t.tenant, own.Metadata.ParentID), []resource[projectSpec]{own}
	} else if t.tenant == "" || !isForbidden(err) {
		return t, fmt.Errorf("reading the service account's project: %w", err)
	}
	t.subject = account.ID
	return c.withProjects(ctx, t)
}

// withProjects keeps the projects that are known if the credentials have rights only within projects.
func (c *cloud) withProjects(ctx context.Context, t tenancy) (tenancy, error) {
	all, err := projects.list(ctx, c.api(), t.tenant)
	if isForbidden(err) {
		return t, nil
	} else if err != nil {
		return t, fmt.Errorf("listing the projects of %s: %w", t.tenant, err)
	}
	t.projects = slices.DeleteFunc(all, func(p resource[projectSpec]) bool {
		state := statusOf[struct{ ProjectState string }](p).ProjectState
		return state == "PURGING" || state == "PARKING" || state == "PARKED"
	})
	slices.SortStableFunc(t.projects, byAge)
	return t, nil
}

// projectsByRegion gives the project that the config names for each region, or else the oldest one there.
func (c *cloud) projectsByRegion(t tenancy) map[string]string {
	chosen := map[string]string{}
	for _, p := range slices.Backward(t.projects) {
		chosen[p.Spec.Region] = p.id()
	}
	for region, settings := range c.settings.regions {
		if settings.project != "" {
			chosen[region] = settings.project
		}
	}
	return chosen
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	t, err := c.whoAmI(ctx)
	if err != nil {
		return vm.Account{}, err
	}
	regions := slices.Sorted(maps.Keys(c.projectsByRegion(t)))
	if len(regions) == 0 {
		return vm.Account{}, fmt.Errorf("the credentials can list no project of %s; set nebius.region_configs.REGION.project_id", t.tenant)
	}
	return vm.Account{ID: t.tenant, Notes: []string{"It has projects in " + strings.Join(regions, ", ") + "."}}, nil
}

// Regions implements vm.RegionLister.
func (c *cloud) Regions(ctx context.Context) ([]string, error) {
	t, err := c.whoAmI(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(c.projectsByRegion(t))), nil
}

// IsOptional implements vm.RegionLister. Any region may lack a project.
func (c *cloud) IsOptional(region string) bool { return c.settings.regions[region].project == "" }

// ScopeIn implements vm.ScopeFinder.
func (c *cloud) ScopeIn(ctx context.Context, region string) (string, error) {
	if project := c.settings.regions[region].project; project != "" {
		return project, nil
	}
	t, err := c.whoAmI(ctx)
	project := c.projectsByRegion(t)[region]
	if err == nil && project == "" {
		err = provider.Errorf(provider.ThisRegion, "the credentials can list no project there; set nebius.region_configs.%s.project_id", region)
	}
	return project, err
}

// MissingPermissions implements vm.PermissionChecker. It reads the roles of the groups that the credentials are in.
func (c *cloud) MissingPermissions(ctx context.Context) ([]vm.Need, error) {
	t, err := c.whoAmI(ctx)
	if err != nil {
		return nil, err
	}
	memberOf, err := list(ctx, c.api(), string(memberships)+"/list-member-of", url.Values{"subjectId": {t.subject}}, resource[none].id)
	if err != nil {
		return nil, fmt.Errorf("listing its groups: %w", rest.Failure(err))
	}
	held := map[permitSpec]bool{}
	for _, group := range memberOf {
		granted, err := permits.list(ctx, c.api(), group.id())
		if err != nil {
			return nil, fmt.Errorf("listing the roles of the group %s: %w", group.Metadata.Name, rest.Failure(err))
		}
		for _, permit := range granted {
			held[permit.Spec] = true
		}
	}
	launches, timers := vm.Need{For: "every launch"}, vm.Need{For: "autostop, autodown and managed jobs, unless remote_identity is set"}
	for _, project := range slices.Sorted(maps.Values(c.projectsByRegion(t))) {
		has := func(role string) bool { return held[permitSpec{project, role}] || held[permitSpec{t.tenant, role}] }
		if !has("admin") {
			timers.Permissions = append(timers.Permissions, "admin on "+project)
		}
		if !has("admin") && !has("editor") {
			launches.Permissions = append(launches.Permissions, "editor on "+project)
		}
	}
	return slices.DeleteFunc([]vm.Need{launches, timers}, func(n vm.Need) bool { return len(n.Permissions) == 0 }), nil
}
