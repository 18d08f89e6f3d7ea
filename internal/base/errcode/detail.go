package errcode

import "errors"

// Kind tells apart the failures that share a Code.
type Kind string

// The kinds.
const (
	NoSuchCluster        Kind = "no_such_cluster"
	NoSuchRequest        Kind = "no_such_request"
	ClusterNotUp         Kind = "cluster_not_up"
	InvalidClusterName   Kind = "invalid_cluster_name"
	ResourcesUnavailable Kind = "resources_unavailable"
	ResourcesMismatch    Kind = "resources_mismatch"
	NoCloudAccess        Kind = "no_cloud_access"
	NotSupported         Kind = "not_supported"
	RejectedByPolicy     Kind = "rejected_by_policy"
	CommandFailed        Kind = "command_failed"
	StorageFailed        Kind = "storage_failed"
	// A client gives these kinds, and no server does.
	ServerUnreachable Kind = "server_unreachable"
	TimedOut          Kind = "timed_out"
)

// Detail is what a program may want to know of a failure beyond its code. Most failures have none.
type Detail struct {
	Kind Kind `json:"kind,omitempty"`
	// ClusterStatus goes with ClusterNotUp.
	ClusterStatus string `json:"cluster_status,omitempty"`
	// Reasons goes with ResourcesUnavailable and NoCloudAccess, and has one for each place that was tried or ruled out.
	Reasons []string `json:"reasons,omitempty"`
	// ExitCode goes with CommandFailed.
	ExitCode int `json:"exit_code,omitempty"`
}

// Detailer is an error that has a Detail.
type Detailer interface {
	error
	ErrorDetail() Detail
}

// ErrorDetail implements Detailer.
func (e *Error) ErrorDetail() Detail { return e.Detail }

type detailedError struct {
	error
	detail Detail
}

func (e *detailedError) Unwrap() error       { return e.error }
func (e *detailedError) ErrorDetail() Detail { return e.detail }

// WithDetail adds a detail to an error, which keeps its text and its code. A nil error stays nil.
func WithDetail(detail Detail, err error) error {
	if err == nil {
		return nil
	}
	return &detailedError{err, detail}
}

// WithKind is WithDetail for a kind that has nothing to go with it.
func WithKind(kind Kind, err error) error { return WithDetail(Detail{Kind: kind}, err) }

// IsKind reports whether err is of that kind.
func IsKind(err error, kind Kind) bool { return detailOf(err).Kind == kind }

func detailOf(err error) Detail {
	if detailer, ok := errors.AsType[Detailer](err); ok {
		return detailer.ErrorDetail()
	}
	return Detail{}
}
