// Package sessioncookie names the cookie that signs a browser in to a server, and keeps it from others.
package sessioncookie

import (
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Name starts the cookie's name.
const Name = "aloft_session"

// ForHost is the name that a cookie has on the server at a host and a port. Browsers
// tell no ports apart, so two servers on one host would otherwise overwrite each other's.
func ForHost(name, host string) string {
	if _, port, _ := net.SplitHostPort(host); isPort(port) {
		return name + "_" + port
	}
	return name
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// Strip removes the cookie of any server from a request, and leaves the others as they were written.
// A browser sends it to every port of the server's host, and so to endpoints that run other people's code.
func Strip(header http.Header) {
	lines := header["Cookie"]
	if len(lines) == 0 {
		return
	}
	others := slices.DeleteFunc(strings.Split(strings.Join(lines, "; "), ";"), func(cookie string) bool {
		name, _, _ := strings.Cut(strings.TrimSpace(cookie), "=")
		port, hasPrefix := strings.CutPrefix(name, Name+"_")
		return name == Name || hasPrefix && isPort(port)
	})
	header.Del("Cookie")
	if len(others) > 0 {
		header.Set("Cookie", strings.TrimSpace(strings.Join(others, ";")))
	}
}
