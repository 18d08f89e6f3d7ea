package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/controller"
)

const (
	ticketLife = 24 * time.Hour
	// maxTicketBytes bounds all the tickets together, since a program may poll a long list all day. The oldest go first.
	maxTicketBytes = 128 << 20
	// blockBytes is the least room that a file takes.
	blockBytes = 4 << 10
	// pruneEvery is how often the folder is pruned, unless a gateway has meanwhile written pruneBytes.
	pruneEvery = 10 * time.Minute
	pruneBytes = maxTicketBytes / 8
)

// ticket is what this machine knows of a request ID, so that any of the user's programs can get its result.
type ticket struct {
	Operation string `json:"operation"`
	// Outcome and Events are set for a request that ended without a server's queue.
	Outcome *api.Outcome  `json:"outcome,omitempty"`
	Events  []event.Event `json:"events,omitempty"`
	// Wait is set for a request that only waits, which is done by whoever asks for its result.
	Wait *wait `json:"wait,omitempty"`

	// The rest is for a request on a server. Controller is empty unless that server is a controller.
	Controller controller.Kind `json:"controller,omitempty"`
	Target     string          `json:"target,omitempty"`
	// Result is the server's result as it was first completed, so that it stays the same once the cluster is gone.
	Result json.RawMessage `json:"result,omitempty"`
}

func (t *ticket) isOnServer() bool { return t.Outcome == nil && t.Wait == nil }

// tickets is a folder with a file for each ticket.
type tickets struct {
	dir string

	mu sync.Mutex
	// written counts the bytes since this process last pruned.
	written int
}

var validID = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// load returns nil if there is no such ticket.
func (ts *tickets) load(id string) (*ticket, error) {
	if !validID.MatchString(id) {
		return nil, nil
	}
	text, err := os.ReadFile(filepath.Join(ts.dir, id))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !json.Valid(text) { // a loss of power can leave it empty
		return nil, nil
	}
	t := &ticket{}
	if err == nil {
		err = json.Unmarshal(text, t)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the request %s: %w", id, err)
	}
	return t, nil
}

func (ts *tickets) save(id string, t *ticket) error {
	text, _ := json.Marshal(t) // its results were just encoded
	if err := os.MkdirAll(ts.dir, 0o700); err != nil {
		return fmt.Errorf("recording the request: %w", err)
	}
	if ts.isDue(len(text)) {
		ts.prune(time.Now(), maxTicketBytes)
	}
	return atomicfile.Write(filepath.Join(ts.dir, id), text, 0o600)
}

// isDue says whether to prune. A file beside the folder has the time of the last pruning, as most programs are short.
func (ts *tickets) isDue(adding int) bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.written += max(adding, blockBytes)
	marker := ts.dir + ".pruned"
	if info, err := os.Stat(marker); err == nil && time.Since(info.ModTime()) < pruneEvery && ts.written < pruneBytes {
		return false
	}
	ts.written = 0
	_ = atomicfile.Write(marker, nil, 0o600) // or else the next call prunes too
	return true
}

// prune leaves whatever it cannot remove for the next time.
func (ts *tickets) prune(now time.Time, room int64) {
	entries, _ := os.ReadDir(ts.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if room -= max(file.Size(), blockBytes); room < 0 || now.Sub(file.ModTime()) > ticketLife {
			_ = os.Remove(filepath.Join(ts.dir, file.Name()))
		}
	}
}
