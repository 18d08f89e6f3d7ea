// Package errcode classifies errors, so that a client can act on a failure without reading its text.
package errcode

import (
	"errors"
	"fmt"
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
	Detail
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an *Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Is reports whether err is of that class.
func Is(err error, code Code) bool { return err != nil && Of(err).Code == code }

// Coder is an error of another type that has a code.
type Coder interface {
	error
	ErrorCode() Code
}

// Of classifies any error but nil. One that has no code has Failed.
func Of(err error) *Error {
	classified := &Error{Code: Failed, Message: err.Error(), Detail: detailOf(err)}
	if coded, ok := errors.AsType[*Error](err); ok {
		classified.Code = coded.Code
	} else if coder, ok := errors.AsType[Coder](err); ok {
		classified.Code = coder.ErrorCode()
	}
	return classified
}
