package kubeapi

import (
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
)

func TestAnUnreachableServerGetsOneCause(t *testing.T) {
	dial := func(err error) error { return &net.OpError{Op: "dial", Err: err} }
	for want, err := range map[string]error{
		"no host has that name": dial(&net.DNSError{IsNotFound: true}),
		"DNS does not answer":   dial(&net.DNSError{Err: "server misbehaving"}),
		"nothing listens there": dial(syscall.ECONNREFUSED),
		"there is no route":     dial(syscall.ENETUNREACH),
		"its proxy":             &net.OpError{Op: "proxyconnect", Err: dial(syscall.ECONNREFUSED)},
		"EOF":                   io.EOF,
	} {
		if got := whyUnreachable(err); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
