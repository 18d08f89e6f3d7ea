package auth

import (
	"slices"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// Role is what someone may do on a team server.
type Role string

// The roles.
const (
	Viewer Role = "viewer"
	User   Role = "user"
	Admin  Role = "admin"
)

// Roles lists the roles, least first.
func Roles() []Role { return []Role{Viewer, User, Admin} }

func (r Role) atLeast(least Role) bool {
	return slices.Index(Roles(), r) >= slices.Index(Roles(), least)
}

// CheckRole refuses a role that does not exist.
func CheckRole(role Role) error {
	if !slices.Contains(Roles(), role) {
		return errcode.Errorf(errcode.Invalid, "there is no role %.40q; it must be admin, user or viewer", role)
	}
	return nil
}
