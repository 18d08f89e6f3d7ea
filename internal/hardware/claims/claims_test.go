package claims_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/hardware/claims"
)

func TestRacersGetDistinctGPUs(t *testing.T) {
	ledger := claims.Ledger(filepath.Join(t.TempDir(), "ledger"))
	var gpus []hardware.GPU
	var all []string
	for i := range 8 {
		gpus, all = append(gpus, hardware.GPU{ID: strconv.Itoa(i)}), append(all, strconv.Itoa(i))
	}
	got := make([][]string, 20)
	var racing sync.WaitGroup
	for i := range got {
		folder := t.TempDir()
		racing.Go(func() {
			var err error
			got[i], err = ledger.Take(t.Context(), folder, "racer", gpus, 2)
			if _, short := errors.AsType[*claims.ShortageError](err); err != nil && !short {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	if taken := slices.Sorted(slices.Values(slices.Concat(got...))); !slices.Equal(taken, all) {
		t.Errorf("the racers took %v", taken)
	}
}

func TestAClaimEndsWithItsNode(t *testing.T) {
	ledger := claims.Ledger(filepath.Join(t.TempDir(), "ledger"))
	first, second := t.TempDir(), t.TempDir()
	take := func(folder string, wantErr string) {
		t.Helper()
		_, err := ledger.Take(t.Context(), folder, "train", []hardware.GPU{{ID: "0"}}, 1)
		if err == nil && wantErr != "" || err != nil && err.Error() != wantErr {
			t.Fatalf("got %v, want %q", err, wantErr)
		}
	}
	take(first, "")
	take(first, "")
	take(second, "0 free, the rest held by train")
	if err := ledger.Release(first); err != nil {
		t.Fatal(err)
	}
	take(second, "")
	if err := os.Remove(second); err != nil {
		t.Fatal(err)
	}
	take(first, "")
}

func TestANodeKeepsTheGPUThatItsOwnJobUsesThroughAMigration(t *testing.T) {
	old, shared, node := claims.Ledger(t.TempDir()), claims.Ledger(t.TempDir()), t.TempDir()
	if _, err := old.Take(t.Context(), node, "dev", []hardware.GPU{{ID: "1"}}, 1); err != nil {
		t.Fatal(err)
	}
	if err := shared.Adopt(t.Context(), old); err != nil {
		t.Fatal(err)
	}
	gpus := []hardware.GPU{{ID: "0", UsedBy: "python"}, {ID: "1", UsedBy: "python"}}
	if got, err := shared.Take(t.Context(), node, "dev", gpus, 1); !slices.Equal(got, []string{"1"}) {
		t.Errorf("got %v, %v", got, err)
	}
}
