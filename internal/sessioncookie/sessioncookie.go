// Package sessioncookie names the cookie that signs a browser in to a server, and keeps it from others.
package sessioncookie

import (
	"net/http"
	"slices"
	"strings"
)

// Name is the cookie's.
const Name = "aloft_session"

// Strip removes the cookie from a request, and leaves the others as they were written. A browser
// sends it to every port of the server's host, and so to endpoints that run other people's code.
func Strip(header http.Header) {
	lines := header["Cookie"]
	if len(lines) == 0 {
		return
	}
	others := slices.DeleteFunc(strings.Split(strings.Join(lines, "; "), ";"), func(cookie string) bool {
		return strings.HasPrefix(strings.TrimSpace(cookie), Name+"=")
	})
	if header.Del("Cookie"); len(others) > 0 {
		header.Set("Cookie", strings.TrimSpace(strings.Join(others, ";")))
	}
}
