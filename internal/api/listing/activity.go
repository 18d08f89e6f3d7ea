package listing

import "github.com/aloft-run/aloft/internal/api"

// Activity is aloft's own keys for how busy a cluster or a job is. Each is null if it was not measured.
type Activity struct {
	GPUUse         *api.Gauge `json:"gpu_use"`
	GPUIdleSeconds *int64     `json:"gpu_idle_seconds"`
	SilentSeconds  *int64     `json:"seconds_since_output"`
}

// ActivityOf takes nil for none.
func ActivityOf(a *api.Activity) (listed Activity) {
	if a != nil && a.GPUUse.Known() {
		listed.GPUUse, listed.GPUIdleSeconds = &a.GPUUse, new(int64(a.GPUsIdleFor.Seconds()))
	}
	if a != nil && a.SilentFor != nil {
		listed.SilentSeconds = new(int64(a.SilentFor.Seconds()))
	}
	return listed
}
