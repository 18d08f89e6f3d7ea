package provider

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/task"
)

// FailureScope says how far the cause of a failure extends.
type FailureScope int

// The scopes, narrowest first.
const (
	// ThisOffer means that the same place may still have other machines.
	ThisOffer FailureScope = iota
	// ThisTypeInRegion and ThisTypeAnywhere are the scopes of quotas. Spot and on-demand count as two types.
	ThisTypeInRegion
	ThisTypeAnywhere
	ThisZone
	ThisRegion
	ThisProvider
	// TheRequest means that it would fail anywhere. Unclassified errors have this scope.
	TheRequest
)

// Error is a failure to provision, classified for the failover loop.
type Error struct {
	Scope FailureScope
	Err   error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf makes an *Error.
func Errorf(scope FailureScope, format string, args ...any) error {
	return &Error{Scope: scope, Err: fmt.Errorf(format, args...)}
}

// WithDefaultScope classifies an error that is not yet classified.
func WithDefaultScope(scope FailureScope, err error) error {
	if _, classified := errors.AsType[*Error](err); classified || err == nil {
		return err
	}
	return &Error{Scope: scope, Err: err}
}

// ScopeOf returns how far the cause of err extends.
func ScopeOf(err error) FailureScope {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified.Scope
	}
	return TheRequest
}

// CheckSupported returns an error that names each setting of the request that is not
// listed. Autostop without down needs task.SettingAutostop.
func (r Request) CheckSupported(honoured ...task.Setting) error {
	var refused []string
	for _, setting := range r.Resources.Settings() {
		if !slices.Contains(honoured, setting) {
			refused = append(refused, string(setting))
		}
	}
	if len(refused) > 0 {
		return fmt.Errorf("cannot honour %s; remove it or choose other infrastructure", strings.Join(refused, ", "))
	}
	if a := r.Autostop; a != nil && !a.Off && !a.Down && !slices.Contains(honoured, task.SettingAutostop) {
		return RefuseAutostop(ErrCannotStop)
	}
	return nil
}

// ErrNameTaken means that another launch has made a cluster of the same name first.
var ErrNameTaken = errors.New("another launch has taken the name")

// ErrCannotStop is the answer of a provider that is no Stopper.
var ErrCannotStop = errcode.WithKind(errcode.NotSupported, errors.New("these nodes can be removed but not stopped"))

// RefuseAutostop turns why nodes cannot be stopped into a refusal of autostop.
func RefuseAutostop(why error) error {
	return fmt.Errorf("cannot honour autostop: %w; add --down, or `down: true` under autostop", why)
}
