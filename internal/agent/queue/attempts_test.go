package queue_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestOneAttemptAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		attempt := func(token string, epoch int) wire.JobSpec {
			return wire.JobSpec{Token: token, Run: "100s", NumNodes: 2, Attempt: wire.Attempt{Series: "train", Epoch: epoch}}
		}
		refuses := func(epoch int) {
			t.Helper()
			if _, err := c.Submit(t.Context(), attempt("late", epoch)); !wire.HasCode(err, wire.Superseded) {
				t.Errorf("epoch %d: %v", epoch, err)
			}
		}
		first := c.submit(attempt("a", 3))
		c.after(time.Second, "RUNNING")
		refuses(2)
		if again := c.submit(attempt("a", 3)); again.ID != first.ID {
			t.Errorf("the attempt was started twice")
		}

		// There is room for both, but the next waits until the last has no processes.
		c.submit(attempt("b", 5))
		c.after(29*time.Second, "CANCELLED PENDING")
		c.after(2*time.Second, "CANCELLED RUNNING")
		c.after(100*time.Second, "CANCELLED SUCCEEDED")
		if outcome, err := c.Outcome(); err != nil || outcome.Attempt.Epoch != 5 || outcome.Job.Status != wire.Succeeded {
			t.Errorf("the outcome is %+v, %v", outcome, err)
		}

		if _, err := c.Revoke(t.Context(), wire.Revocation{Attempt: wire.Attempt{Series: "train", Epoch: 7}}); err != nil {
			t.Fatal(err)
		}
		c.crash()
		c.open()
		refuses(7)
	})
}

func TestARevocationSetsTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		attempt := func(epoch int) wire.Attempt { return wire.Attempt{Series: "train", Epoch: epoch} }
		c.submit(wire.JobSpec{Token: "a", Run: "1000s", NumNodes: 2, Attempt: attempt(1)})
		c.after(time.Second, "RUNNING")
		if _, err := c.Revoke(t.Context(), wire.Revocation{Attempt: attempt(1), Grace: 2 * time.Minute}); err != nil {
			t.Fatal(err)
		}
		c.submit(wire.JobSpec{Token: "b", Run: "10s", NumNodes: 2, Attempt: attempt(2)})
		c.after(119*time.Second, "CANCELLED PENDING")
		c.after(2*time.Second, "CANCELLED RUNNING")
	})
}
