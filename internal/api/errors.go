package api

import (
	"errors"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// Code classifies an Error.
type Code string

// The codes.
const (
	Invalid         Code = "invalid"
	Unauthenticated Code = "unauthenticated"
	Forbidden       Code = "forbidden"
	NotFound        Code = "not_found"
	NoSuchJob       Code = "no_such_job"
	TooLarge        Code = "too_large"
	Busy            Code = "busy"
	// Unavailable means that the same request may work later, or on another server.
	Unavailable Code = "unavailable"
	Cancelled   Code = "cancelled"
	Failed      Code = "failed"
)

// Error is a failure in the form in which it crosses a connection.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

func errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// AsError classifies any error but nil.
func AsError(err error) *Error {
	code := Failed
	switch coded, ok := errors.AsType[*Error](err); {
	case ok:
		code = coded.Code
	case wire.HasCode(err, wire.NoSuchJob):
		code = NoSuchJob
	case is[*store.CancelledError](err):
		code = Cancelled
	case is[*cluster.NotFoundError](err):
		code = NotFound
	case is[*config.DeniedError](err):
		code = Forbidden
	case is[*snapshot.TooLargeError](err):
		code = TooLarge
	case is[yamlfile.Problems](err):
		code = Invalid
	}
	return &Error{code, err.Error()}
}

// HasCode reports whether err is of that class.
func HasCode(err error, code Code) bool { return err != nil && AsError(err).Code == code }
