package azure

import (
	"net/http"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// patient waits out throttling, of which the SDK would bear only a few seconds.
type patient struct{}

func (patient) Do(req *policy.Request) (*http.Response, error) {
	ctx, pauses := req.Raw().Context(), retry.Policy{Pause: time.Second, Growth: 2, MaxPause: 30 * time.Second, Jitter: 0.5}
	for attempt, began := 1, time.Now(); ; attempt++ {
		resp, err := req.Clone(ctx).Next()
		if err != nil || resp.StatusCode != http.StatusTooManyRequests || time.Since(began) >= vm.Patience {
			return resp, err
		}
		runtime.Drain(resp)
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16) // without one, the pause is aloft's own
		pause := min(time.Duration(seconds)*time.Second, vm.Patience) + pauses.Delay(attempt)
		vm.NoteThrottling(ctx, pause)
		if err := wake.After(ctx, pause); err != nil {
			return nil, err
		}
		if err := req.RewindBody(); err != nil {
			return nil, err
		}
	}
}
