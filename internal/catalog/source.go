package catalog

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
)

const (
	dirVar   = "ALOFT_CATALOG_DIR"
	fileName = "vms.csv"
	// cacheName must change whenever an older copy would be misread. A change leaves a user who is offline with no prices.
	cacheName = "vms.1.gob"
	// maxSize is twenty times the largest list.
	maxSize = 64 << 20

	refreshAfter = 7 * time.Hour
	// retryAfter keeps a machine that is offline from waiting on every command.
	retryAfter = time.Hour
	// A launch waits less for newer prices than for any at all.
	refreshTimeout, firstTimeout = 15 * time.Second, 2 * time.Minute
)

// source finds one cloud's list: in the user's folder, the cache or the network.
type source struct {
	vars  environ.Vars
	rules Rules
}

// cacheInfo is kept beside a cached list.
type cacheInfo struct {
	// Mirror is a digest of the setting under which it was asked for, which may hold a password.
	Mirror string `json:"mirror,omitempty"`
	ETag   string `json:"etag,omitempty"`
	// Fetched is when it was last known to be current, and Tried when that was last asked.
	Fetched time.Time `json:"fetched"`
	Tried   time.Time `json:"tried"`
	Problem string    `json:"problem,omitempty"`
}

func (s source) read(ctx context.Context) (*rawList, error) {
	if dir := s.vars[dirVar]; dir != "" {
		t, err := parseFile(filepath.Join(s.vars.ExpandHome(dir), s.rules.Cloud, fileName))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w: %s has no %s/%s; add it, or unset the variable", ErrUnavailable, dirVar, s.rules.Cloud, fileName)
		} else if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		return t, nil
	}
	t, r := s.cached()
	if t != nil && !s.needsRefresh(r) {
		return s.withAge(t, r), nil
	}
	t, err := s.refresh(ctx, t, r)
	if err == nil {
		return t, nil
	}
	theirs := filepath.Join(s.vars.Home(), ".sky", "catalogs", "v8", s.rules.Cloud, fileName)
	if info, statErr := os.Stat(theirs); statErr == nil && ctx.Err() == nil {
		if t, readErr := parseFile(theirs); readErr == nil {
			return s.withAge(t, cacheInfo{Fetched: info.ModTime(), Problem: err.Error()}), nil
		}
	}
	return nil, fmt.Errorf("%w: %w; set %s to a mirror, or %s to a folder with %s/%s",
		ErrUnavailable, err, mirrorVar, dirVar, s.rules.Cloud, fileName)
}

func (s source) path(name string) string {
	return filepath.Join(s.vars.CacheDir(), "catalog", s.rules.Cloud, name)
}

// cached returns nil if there is no copy, or it is damaged.
func (s source) cached() (*rawList, cacheInfo) {
	r := s.cacheInfo() // first, as it is written last
	t, err := decodeFile(s.path(cacheName))
	if err != nil {
		return nil, cacheInfo{}
	}
	return t, r
}

func (s source) cacheInfo() cacheInfo {
	r, _ := atomicfile.ReadJSON[cacheInfo](s.path("receipt.json")) // Without one, a refresh is due.
	return r
}

func (s source) needsRefresh(r cacheInfo) bool {
	wait, since := refreshAfter, time.Since(r.Tried)
	if r.Problem != "" {
		wait = retryAfter
	}
	return since > wait || since < 0 || r.Mirror != s.mirrorDigest()
}

func (s source) mirrorDigest() string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(s.vars[mirrorVar])))
}

// refresh returns a newer list, or else the old one if there is one.
func (s source) refresh(parent context.Context, old *rawList, r cacheInfo) (*rawList, error) {
	timeout := firstTimeout
	if old != nil {
		timeout = refreshTimeout
	}
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	// Many launches that start together download once. Where the cache cannot be written, each does.
	if os.MkdirAll(s.path(""), 0o700) == nil {
		if lock, err := filelock.Acquire(ctx, s.path("lock")); err == nil {
			defer lock.Close()
		}
	}
	if !s.cacheInfo().Tried.Equal(r.Tried) {
		if old, r = s.cached(); old != nil && !s.needsRefresh(r) {
			return s.withAge(old, r), nil
		}
	}

	if r.Mirror != s.mirrorDigest() {
		r.Mirror, r.ETag = s.mirrorDigest(), ""
	}
	got, err := s.download(ctx, r.ETag)
	switch r.Tried = time.Now(); {
	case err == nil:
		r.Fetched, r.Problem = r.Tried, ""
	case old == nil || parent.Err() != nil:
		return nil, err
	default:
		r.Problem = err.Error()
	}
	t := old
	if got.raw != nil {
		t, r.ETag = got.raw, got.etag
		if err := atomicfile.Write(s.path(cacheName), t.encode(), 0o600); err != nil {
			t.notes = []string{fmt.Sprintf("The price list of %s will be downloaded again next time: %v.", s.rules.Cloud, err)}
			return t, nil
		}
	}
	_ = atomicfile.WriteJSON(s.path("receipt.json"), r) // Losing it costs only an early refresh.
	return s.withAge(t, r), nil
}

func (s source) withAge(t *rawList, r cacheInfo) *rawList {
	if r.Problem != "" {
		age := "may be out of date"
		if !r.Fetched.IsZero() {
			age = "are those of " + r.Fetched.Format("2006-01-02 15:04")
		}
		t.notes = []string{fmt.Sprintf("The prices of %s %s, as newer ones could not be had: %s.", s.rules.Cloud, age, r.Problem)}
	}
	return t
}

func parseFile(path string) (*rawList, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := parse(limited(file))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return t, nil
}

// limited fails once more than maxSize has been read.
func limited(r io.Reader) io.Reader { return io.MultiReader(io.LimitReader(r, maxSize), overflow{r}) }

type overflow struct{ rest io.Reader }

func (o overflow) Read(p []byte) (int, error) {
	n, err := o.rest.Read(p)
	if n > 0 {
		return 0, fmt.Errorf("it is over the limit of %d MB", maxSize>>20)
	}
	return 0, err
}
