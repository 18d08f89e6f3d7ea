package rest

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// Rate is a vendor's limit on some requests.
type Rate struct {
	// Of is a method and a path, such as "GET /keys", which may end in *. If it is empty, every request counts.
	Of string
	// Gap is the time to leave between two of them.
	Gap time.Duration
}

func (r Rate) covers(call string) bool {
	start, isOpen := strings.CutSuffix(r.Of, "*")
	return r.Of == "" || r.Of == call || isOpen && strings.HasPrefix(call, start)
}

// queue gives requests turns that keep to a vendor's rates. It is a file, so that all the operations of one state folder
// share it, in however many processes. It starts when a request is throttled, and ends when none has been made for a while.
type queue struct {
	file  string
	rates []Rate
}

type turn struct {
	At   time.Time `json:"at"`
	Call string    `json:"call"`
}

// wait returns at a request's turn. A queue that cannot be kept delays nothing, as the client's own pauses still apply.
func (q queue) wait(ctx context.Context, call string, throttled bool) error {
	if len(q.rates) == 0 {
		return nil
	}
	if throttled {
		_ = os.MkdirAll(filepath.Dir(q.file), 0o700) // the lock will fail too
	} else if info, err := os.Stat(q.file); err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // there is no queue
	}
	pause := time.Until(q.join(ctx, call, throttled))
	if pause <= 0 {
		return nil
	}
	vm.NoteThrottling(ctx, pause)
	return wake.After(ctx, pause)
}

// join books the first free turn.
func (q queue) join(ctx context.Context, call string, throttled bool) time.Time {
	locking, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	lock, err := filelock.Acquire(locking, q.file)
	if err != nil {
		return time.Time{}
	}
	defer lock.Close()
	var turns []turn
	data, _ := io.ReadAll(lock)
	_ = json.Unmarshal(data, &turns) // a damaged queue is an empty one
	now := time.Now().Round(0)
	turns = slices.DeleteFunc(turns, func(t turn) bool { return now.Sub(t.At) > q.gap(t.Call, t.Call) || t.At.Sub(now) > vm.Patience })
	if len(turns) == 0 && !throttled {
		_ = os.Truncate(q.file, 0)
		return now
	}
	own := turn{now, call}
	for clashed := true; clashed; {
		clashed = false
		for _, other := range turns {
			if gap := q.gap(call, other.Call); own.At.Sub(other.At).Abs() < gap {
				own.At, clashed = other.At.Add(gap), true
			}
		}
	}
	data, _ = json.Marshal(append(turns, own)) // plain structs always encode
	_ = os.WriteFile(q.file, data, 0o600)
	return own.At
}

// gap is the least time between two calls.
func (q queue) gap(a, b string) (gap time.Duration) {
	for _, rate := range q.rates {
		if rate.covers(a) && rate.covers(b) {
			gap = max(gap, rate.Gap)
		}
	}
	return gap
}
