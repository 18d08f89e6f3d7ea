package provider

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
)

// VolumeManager is a provider that has volumes, and whose Ensure attaches those of the request.
type VolumeManager interface {
	// PlanVolume decides where a volume is, and finds one that is to be adopted. It creates nothing.
	PlanVolume(ctx context.Context, spec task.VolumeSpec) (Volume, error)
	// CreateVolume is idempotent, and fails rather than take over what has another's mark.
	CreateVolume(ctx context.Context, v Volume) error
	// InspectVolumes returns the state of each, in order.
	InspectVolumes(ctx context.Context, volumes []Volume) []VolumeState
	// DeleteVolume deletes only what bears the volume's mark, and succeeds once its absence is confirmed.
	DeleteVolume(ctx context.Context, v Volume, events event.Sink) error
	// AutoMounts returns the volumes that the config gives to every cluster in a place, or why they cannot be used.
	AutoMounts(place Place) ([]config.AutoMount, error)
}

// Volume is storage that pods or machines attach.
type Volume struct {
	task.VolumeSpec
	Place Place `json:"place,omitzero"`
	// CloudName is its name to its provider.
	CloudName string `json:"cloud_name,omitempty"`
	// Mark is put on what aloft creates for it. An adopted volume has none.
	Mark string `json:"mark,omitempty"`
}

// Attachment is a volume at a path on every node.
type Attachment struct {
	// Path is absolute. Only the path of an auto mount may start with ~/.
	Path    string `json:"path"`
	SubPath string `json:"sub_path,omitempty"`
	// DockerCache means that it holds the images of a container engine beside the task, and has no Path.
	DockerCache bool `json:"docker_cache,omitempty"`
	// Volume has no name if it lives and dies with the cluster.
	Volume Volume `json:"volume"`
}

// IsEphemeral reports whether the volume belongs to the cluster.
func (a Attachment) IsEphemeral() bool { return a.Volume.Name == "" }

// VolumeState is a volume as its provider finds it.
type VolumeState struct {
	// Problem says why it cannot be used.
	Problem string
	// Users are the clusters, and other workloads, that have it.
	Users []string
	// Err means that the provider could not be asked.
	Err error
}
