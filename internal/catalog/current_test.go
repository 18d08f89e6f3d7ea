package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/task"
)

func TestACloudsOwnPricesHaveTheLastWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		var failure error
		box := Type{InstanceType: "box", Arch: "amd64", CPUs: 2, MemoryGB: 4}
		rules := Rules{
			Cloud: "sky",
			CurrentList: func(context.Context) ([]Row, error) {
				return []Row{{box, "a", 1}, {box, "b", 2}, {box, "c", 4}}, failure
			},
			CurrentPrice: func(_ context.Context, m Machine) (float64, error) {
				asked.Add(1)
				return map[string]float64{"a": 3}[m.Region], failure
			},
		}
		vars := environ.Vars{"HOME": t.TempDir()}
		expect := func(want string, questions int32) {
			t.Helper()
			matches, err := New(vars).Match(t.Context(), rules, task.Resources{})
			var got strings.Builder
			for _, m := range matches.Machines {
				fmt.Fprintf(&got, "%s=%v ", m.Region, m.Price)
			}
			if text := got.String() + strings.Join(matches.Notes, "") + "|"; !strings.HasPrefix(text, want) || asked.Swap(0) != questions {
				t.Errorf("got %s, %v; want %s after %d questions", text, err, want, questions)
			}
		}
		expect("b=2 a=3 c=4 |", 3)
		expect("b=2 a=3 c=4 |", 0)

		failure = errors.New("it is down")
		time.Sleep(2 * currentFor)
		expect("b=2 a=3 c=4 The prices of sky may be out of date", 3)
		expect("b=2 a=3 c=4 The prices of sky may be out of date", 0)

		vars[dirVar] = t.TempDir()
		own := filepath.Join(vars[dirVar], "sky", fileName)
		if err := errors.Join(os.Mkdir(filepath.Dir(own), 0o700),
			os.WriteFile(own, []byte("InstanceType,vCPUs,MemoryGiB,Price,Region\nbox,2,4,0.5,a\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * currentFor)
		expect("a=0.5 |", 0)
	})
}
