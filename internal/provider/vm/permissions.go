package vm

import (
	"context"
	"fmt"
	"strings"
)

// PermissionChecker is a cloud that can say which permissions the credentials lack.
type PermissionChecker interface {
	// MissingPermissions changes nothing. It leaves out each need that is met.
	MissingPermissions(ctx context.Context) ([]Need, error)
}

// Need is the permissions that one use of a cloud takes.
type Need struct {
	// For completes "Missing for", as "every launch" does.
	For         string
	Permissions []string
}

// permissionNotes are notes and not problems, as a cloud's answer cannot allow for every condition of a policy.
func (p *Provider) permissionNotes(ctx context.Context) []string {
	checker, tells := p.cloud.(PermissionChecker)
	if !tells {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	needs, err := checker.MissingPermissions(ctx)
	if err != nil {
		return []string{fmt.Sprintf("Its permissions could not be checked: %v", err)}
	}
	var notes []string
	for _, need := range needs {
		notes = append(notes, fmt.Sprintf("Missing for %s: %s", need.For, strings.Join(need.Permissions, ", ")))
	}
	return notes
}
