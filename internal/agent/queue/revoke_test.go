package queue_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestARepeatedRevocationIsSaved(t *testing.T) {
	dir, attempt := t.TempDir(), wire.Attempt{Series: "managed", Epoch: 1}
	open := func() *queue.Queue {
		q, err := queue.Open(t.Context(), dir, dir, wire.ClusterConfig{}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return q
	}
	q, obstacle := open(), filepath.Join(dir, "revoked")
	if err := os.Mkdir(obstacle, 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := q.Revoke(t.Context(), wire.Revocation{Attempt: attempt}); err == nil {
		t.Fatal("what could not be saved passed for saved")
	}
	if err := os.Remove(obstacle); err != nil {
		t.Fatal(err)
	}
	if _, err := q.Revoke(t.Context(), wire.Revocation{Attempt: attempt}); err != nil {
		t.Fatal(err)
	}
	if _, err := open().Submit(t.Context(), wire.JobSpec{Attempt: attempt}); err == nil ||
		!strings.Contains(err.Error(), "cancelled or replaced") {
		t.Errorf("the next agent said %v", err)
	}
}
