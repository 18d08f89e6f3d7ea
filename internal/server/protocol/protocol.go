// Package protocol is what a server and its client agree on, beyond the operations themselves.
package protocol

import (
	"encoding/json"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/upload"
)

// The paths that are not operations. An operation's is Prefix and its name.
const (
	Prefix      = "/api/v1/"
	HealthPath  = Prefix + "health"
	SchemaPath  = Prefix + "openapi.json"
	UploadsPath = Prefix + "uploads"
	TunnelPath  = Prefix + "tunnel"
	ApprovePath = "/auth/cli"
)

const (
	// Version is the API's version.
	Version = 1
	// FrameStream is the media type of a reply that comes as one Frame on each line.
	FrameStream = "application/x-ndjson"
	// RequestIDHeader lets a client name a slow request, so that sending it again does not run it again.
	RequestIDHeader = "Idempotency-Key"
	// PreferAsync in the Prefer header asks for a slow request's ID instead of its result.
	PreferAsync = "respond-async"
	// MaxBody bounds the body of an operation.
	MaxBody = 4 << 20
	// Heartbeat is the longest that a stream of frames stays silent.
	Heartbeat = 15 * time.Second
	// CompressionWindow is the most history that a compressed upload may refer to.
	CompressionWindow = 1 << 20
)

// Envelope is the body of an operation, but for its request.
type Envelope struct {
	auth.CallerContext
	// Files stands for the local paths that the request's tasks name.
	Files upload.Bundle `json:"files,omitempty"`
	// Skip is how many bytes of a stream's output the client already has.
	Skip int64 `json:"skip,omitempty"`
}

// Body is the body of an operation.
type Body struct {
	Request json.RawMessage `json:"request,omitempty"`
	Envelope
}

// Frame is a whole reply, or one line of one. The last has a result or an error, and an empty one is a heartbeat.
type Frame struct {
	RequestID string       `json:"request_id,omitempty"`
	Event     *event.Event `json:"event,omitempty"`
	Output    []byte       `json:"output,omitempty"`
	// Pin is the request to send, with Skip, if the stream is cut.
	Pin json.RawMessage `json:"pin,omitempty"`
	api.Outcome
}

// Health is what a server tells anyone.
type Health struct {
	// Status is healthy, or else why not.
	Status     string `json:"status"`
	Version    string `json:"version"`
	Commit     string `json:"commit"`
	APIVersion int    `json:"api_version"`
	// OIDC means that people can sign in with a browser.
	OIDC bool `json:"oidc"`
}

// Healthy is the Status of a server that takes requests.
const Healthy = "healthy"

// ConfirmationCode is what a terminal and a browser both show while someone signs in, given the hash of the new token.
func ConfirmationCode(hash string) string { return hash[:4] + "-" + hash[4:8] }
