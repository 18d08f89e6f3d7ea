package provider

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

// Reach says how far the cause of a failure extends.
type Reach int

// The reaches, narrowest first.
const (
	// ThisOffer means that the same place may still have other machines.
	ThisOffer Reach = iota
	ThisZone
	ThisRegion
	ThisProvider
	// TheRequest means that it would fail anywhere. Unclassified errors have this reach.
	TheRequest
)

// Error is a failure to provision, classified for the failover loop.
type Error struct {
	Reach Reach
	Err   error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf makes an *Error.
func Errorf(reach Reach, format string, args ...any) error {
	return &Error{Reach: reach, Err: fmt.Errorf(format, args...)}
}

// ReachOf returns how far the cause of err extends.
func ReachOf(err error) Reach {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified.Reach
	}
	return TheRequest
}

// Honours returns an error that names each setting of the request that is not
// listed. It also refuses autostop without down, as no listed setting stops a node.
func (r Request) Honours(honoured ...task.Setting) error {
	var refused []string
	for _, setting := range r.Resources.Settings() {
		if !slices.Contains(honoured, setting) {
			refused = append(refused, string(setting))
		}
	}
	if len(refused) > 0 {
		return fmt.Errorf("cannot honour %s; remove it or choose other infrastructure", strings.Join(refused, ", "))
	}
	if a := r.Autostop; a != nil && !a.Off && !a.Down {
		return ErrCannotStop
	}
	return nil
}

// ErrCannotStop refuses autostop on nodes that can only be removed.
var ErrCannotStop = errors.New("cannot honour autostop: these nodes can be removed but not stopped; add --down, or `down: true` under autostop")
