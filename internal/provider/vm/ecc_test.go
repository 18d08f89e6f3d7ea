package vm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func TestTheWaitForARebootEnds(t *testing.T) {
	for name, c := range map[string]struct {
		before, after string
		away          time.Duration
		reboots       int
		says          string
	}{
		"off already":     {before: "Disabled", says: "<nil>"},
		"no ECC":          {before: "[N/A]", says: "<nil>"},
		"one of two":      {"Disabled\nEnabled", "Disabled\nDisabled", 5 * time.Minute, 1, "<nil>"},
		"stays on":        {"Enabled", "Enabled", time.Minute, 1, "still on"},
		"never come back": {"Enabled", "Disabled", time.Hour, 1, "was not back"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var reboots int
			var asked time.Time
			err := disableECC(t.Context(), func(ctx context.Context, script string) (string, error) {
				switch since := time.Since(asked); {
				case strings.Contains(script, "sudo reboot"):
					reboots, asked = reboots+1, time.Now()
					return "", errors.New("the connection was lost")
				case reboots == 0 || since < 10*time.Second: // it takes a moment to go down
					return "first\n" + c.before, nil
				case since < c.away:
					<-ctx.Done()
					return "", ctx.Err()
				}
				return "second\n" + c.after, nil
			}, func() {}, nil)
			if reboots != c.reboots || !strings.Contains(fmt.Sprint(err), c.says) {
				t.Errorf("%s: got %v after %d reboots, want %q after %d", name, err, reboots, c.says, c.reboots)
			}
		})
	}
}

func TestOnlyNVIDIAsGPUsHaveTheirECCDisabled(t *testing.T) {
	p := New(provider.Env{Config: &config.Config{DisableECC: true}}, &slowCloud{})
	for gpus, want := range map[task.Accelerator]bool{
		{}: false, {Name: "L4", Count: 1}: true, {Name: "MI300X", Count: 8}: false, {Name: "tpu-v4-8", Count: 1}: false,
		{Name: "Inferentia2", Count: 1}: false,
	} {
		if got := p.disablesECC(gpus); got != want {
			t.Errorf("%v: got %v", gpus, got)
		}
	}
}
