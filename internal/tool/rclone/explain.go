package rclone

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The failures that callers act on.
var (
	ErrMissing = errors.New("the bucket does not exist")
	ErrDenied  = errors.New("access was denied")
)

var (
	preamble = regexp.MustCompile(`(?s)^.*(last error was|Failed to create file system for "[^"]*"|api error|request send failed,):? `)
	// A URL's query may hold a signature.
	query = regexp.MustCompile(`\?[^\s"]+`)
)

// Explain turns a message of rclone's into an error that names the cause and the fix.
func (r Remote) Explain(message string) error {
	says := func(signs ...string) bool {
		return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(message, sign) })
	}
	detail := query.ReplaceAllString(preamble.ReplaceAllString(message, ""), "")
	for _, secret := range r.Secrets {
		if len(secret) > len("true") {
			detail = strings.ReplaceAll(detail, secret, "<redacted>")
		}
	}
	detail = fmt.Sprintf("%.300s", strings.Join(strings.Fields(detail), " "))
	switch {
	case says("no space left on device", "disk quota exceeded", "remaining disk space"):
		return fmt.Errorf("%s: the disk is full (%s); free some of it, or ask for more with disk_size or ephemeral_storage", r.URI, detail)
	case says("--vfs-cache-mode", "Write: error: Bad file descriptor"):
		return fmt.Errorf("%s: a file can be written only once, from start to end (%s); set mode: MOUNT_CACHED", r.URI, detail)
	case says("NoSuchBucket", "ContainerNotFound", "directory not found"):
		return fmt.Errorf("%s: %w; check its name, or have aloft make it with `name:`", r.URI, ErrMissing)
	case says("StatusCode: 403", "StatusCode: 401", "Error 403", "Error 401", "RESPONSE 403", "RESPONSE 401",
		"invalid_grant", "ExpiredToken", "InvalidToken", "uthenticationFailed"):
		return fmt.Errorf("%s: %w (%s); check the key, and that it may use this bucket", r.URI, ErrDenied, detail)
	case says("dial tcp", "connection reset", "request send failed", "i/o timeout", "broken pipe", "EOF"):
		return fmt.Errorf("%s: its store cannot be reached (%s); check the endpoint and the network", r.URI, detail)
	}
	return fmt.Errorf("%s: %s", r.URI, detail)
}
