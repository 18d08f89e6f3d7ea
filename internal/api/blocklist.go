package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
)

// blockable maps each route of SkyPilot's that a role can be denied to the operations that do its work.
// Those with none are for what no operation does. Reads are left out: several operations show the same facts.
func blockable() map[string][]string {
	return map[string][]string{
		"POST /launch":   {"clusters/launch", openVolumeOperation},
		"POST /exec":     {"clusters/exec"},
		"POST /stop":     {"clusters/stop"},
		"POST /start":    {"clusters/start"},
		"POST /down":     {"clusters/down"},
		"POST /autostop": {"clusters/autostop"},
		"POST /cancel":   {"queue/cancel"},

		"POST /jobs/launch":     {"jobs/launch", "jobs/retry"},
		"POST /jobs/cancel":     {"jobs/cancel"},
		"POST /jobs/pool_apply": {"services/apply", "services/revise"},
		"POST /jobs/pool_down":  {"services/down"},

		"POST /serve/up":                {"services/apply"},
		"POST /serve/update":            {"services/apply", "services/revise"},
		"POST /serve/down":              {"services/down"},
		"POST /serve/terminate-replica": {"services/down"},

		"POST /volumes/apply":  {"volumes/apply"},
		"POST /volumes/delete": {"volumes/delete"},
		"POST /storage/delete": {"storage/delete"},
		"POST /api/cancel":     {"requests/cancel"},

		"POST /users/create": {"users/add"},
		"POST /users/import": {"users/add"},
		"POST /users/update": {"users/set"},
		"POST /users/delete": {"users/set"},

		"POST /workspaces/config": nil,
		"POST /workspaces/create": nil,
		"POST /workspaces/update": nil,
		"POST /workspaces/delete": nil,
	}
}

// routed is the request of an operation that does the work of several routes, and says of which.
type routed interface{ route() string }

func (r ServiceRequest) route() string {
	if r.Pool {
		return "POST /jobs/pool_apply"
	} else if r.Update {
		return "POST /serve/update"
	}
	return "POST /serve/up"
}

func (r ReviseRequest) route() string {
	return ServiceRequest{OnService: r.OnService, Update: true}.route()
}

func (r DownServicesRequest) route() string {
	if r.Pool {
		return "POST /jobs/pool_down"
	} else if r.Replica != 0 {
		return "POST /serve/terminate-replica"
	}
	return "POST /serve/down"
}

// CheckRoles refuses the rules under rbac.roles that a team's server could not enforce in full.
func CheckRoles(roles map[string]config.Permissions) error {
	known := blockable()
	for _, role := range slices.Sorted(maps.Keys(roles)) {
		if err := auth.CheckRole(auth.Role(role)); err != nil {
			return fmt.Errorf("rbac.roles: %w", err)
		} else if others := roles[role].Others; len(others) > 0 {
			return fmt.Errorf("aloft cannot honour rbac.roles.%s.permissions.%s; it has only blocklist", role, others[0])
		}
		for _, route := range roles[role].Blocklist {
			if _, ok := known[route]; !ok {
				return fmt.Errorf("aloft cannot honour %q in rbac.roles.%s.permissions.blocklist; it can block only %s",
					route, role, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
			}
		}
	}
	return nil
}

// checkBlocklist refuses an operation that the server's config denies to the caller's role.
func checkBlocklist(c Call, op *Operation, request any) error {
	if c.Member == nil {
		return nil
	}
	blocked := c.Config.Server.Roles[string(c.Member.Role)].Blocklist
	if len(blocked) == 0 {
		return nil
	}
	operations := blockable()
	for _, route := range blocked {
		if r, several := request.(routed); slices.Contains(operations[route], op.Name) && (!several || r.route() == route) {
			return errcode.Errorf(errcode.Forbidden, "this server's rbac.roles blocks %s for the role %s; ask an admin", route, c.Member.Role)
		}
	}
	return nil
}
