package config

import (
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Permissions is rbac.roles.ROLE.permissions.
type Permissions struct {
	// Blocklist has routes of SkyPilot's server, each as in "POST /down".
	Blocklist []string
	// Others names the keys beside blocklist.
	Others []string
}

// checkPermissions lets other keys pass, as only a team's server has roles, and it refuses them.
func checkPermissions(n *yamlfile.Node) {
	for _, entry := range n.Entries() {
		if entry.Name() == "blocklist" {
			ListOf(Requiring("path method", Section{"path": Text, "method": Text}))(entry)
		}
	}
}

// roles adds up what the sources say, so that none lifts another's ban.
func (s stack) roles() map[string]Permissions {
	all := map[string]Permissions{}
	for _, source := range s.all().At("rbac", "roles") {
		for _, role := range source.Entries() {
			name := strings.ToLower(role.Name())
			p := all[name]
			for _, entry := range role.Get("permissions").Entries() {
				if entry.Name() != "blocklist" {
					p.Others = append(p.Others, entry.Name())
					continue
				}
				for _, route := range entry.OneOrMore() {
					p.Blocklist = append(p.Blocklist, strings.ToUpper(route.Get("method").Word())+" "+route.Get("path").Word())
				}
			}
			all[name] = p
		}
	}
	return all
}
