package wire

import (
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
)

// RestartAttempts is how often something is tried that the restart of an agent cuts short.
const RestartAttempts = 3

// WasCut reports whether Connect failed because its transport ended. That is worth another try:
// an agent that dies has a successor, for which the supervisor keeps the port open.
func WasCut(err error) bool {
	// The last two follow a failed write, after which the SSH library closes the transport and reports its read's error.
	endings := []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE, net.ErrClosed, io.ErrClosedPipe}
	return slices.ContainsFunc(endings, func(ending error) bool { return errors.Is(err, ending) })
}
