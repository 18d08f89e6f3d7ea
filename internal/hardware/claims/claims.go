// Package claims decides which node has which GPU of a machine. The ledger is a
// folder on that machine, so it holds for every client and survives them all.
package claims

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/hardware"
)

const lockTimeout = 30 * time.Second

// Ledger is the path of a folder of claims. Every login that can reach it may use it.
type Ledger string

// Shared is where every login of a machine finds its ledger, and where that survives a reboot.
const Shared Ledger = "/var/tmp/aloft-claims"

// Claim is one node's hold on some GPUs.
type Claim struct {
	// Folder is the node's. A claim lapses once its folder is seen to be gone.
	Folder string `json:"folder"`
	// Holder is what messages call the node's cluster.
	Holder string   `json:"holder"`
	GPUs   []string `json:"gpus,omitempty"`
}

// ShortageError means that other nodes hold the GPUs that one needs.
type ShortageError struct {
	Free    int
	Holders []string
}

func (e *ShortageError) Error() string {
	if len(e.Holders) == 0 {
		return fmt.Sprintf("only %d", e.Free)
	}
	return fmt.Sprintf("%d free, the rest held by %s", e.Free, strings.Join(e.Holders, ", "))
}

// WithOutsiders adds to some claims one for each GPU that they leave free, and that a program is using all the same.
func WithOutsiders(gpus []hardware.GPU, held []Claim) []Claim {
	all := slices.Clip(held)
	for _, gpu := range gpus {
		if gpu.UsedBy != "" && !slices.ContainsFunc(held, func(c Claim) bool { return slices.Contains(c.GPUs, gpu.ID) }) {
			all = append(all, Claim{Holder: gpu.UsedBy + " outside aloft", GPUs: []string{gpu.ID}})
		}
	}
	return all
}

// Pick chooses count of the GPUs that no claim holds and no other program uses, or returns a *ShortageError.
func Pick(gpus []hardware.GPU, count int, held []Claim) ([]string, error) {
	return pick(gpus, count, WithOutsiders(gpus, held))
}

func pick(gpus []hardware.GPU, count int, held []Claim) ([]string, error) {
	var free, holders []string
	for _, gpu := range gpus {
		i := slices.IndexFunc(held, func(c Claim) bool { return slices.Contains(c.GPUs, gpu.ID) })
		if i < 0 {
			free = append(free, gpu.ID)
		} else if !slices.Contains(holders, held[i].Holder) {
			holders = append(holders, held[i].Holder)
		}
	}
	if len(free) < count {
		return nil, &ShortageError{Free: len(free), Holders: holders}
	}
	if count == 0 {
		return nil, nil
	}
	return free[:count], nil
}

// Take gives the node in folder count of the GPUs, in place of any that it had.
func (l Ledger) Take(ctx context.Context, folder, holder string, gpus []hardware.GPU, count int) ([]string, error) {
	lock, err := l.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	held, err := l.List()
	if err != nil {
		return nil, err
	}
	claim := Claim{Folder: folder, Holder: holder}
	others := slices.DeleteFunc(WithOutsiders(gpus, held), func(c Claim) bool { return c.Folder == folder })
	if claim.GPUs, err = pick(gpus, count, others); err != nil {
		return nil, err
	}
	return claim.GPUs, l.write(claim)
}

func (l Ledger) lock(ctx context.Context) (io.Closer, error) {
	if err := l.create(); err != nil {
		return nil, fmt.Errorf("making the ledger of GPUs: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	return filelock.Acquire(ctx, string(l))
}

func (l Ledger) write(claim Claim) error {
	text, _ := json.Marshal(claim) // strings always encode
	if err := atomicfile.Write(l.File(claim.Folder), text, 0o644); err != nil {
		return err
	}
	// Whatever sweeps old files out of /var/tmp spares those that are dated ahead.
	ahead := time.Now().AddDate(10, 0, 0)
	return os.Chtimes(l.File(claim.Folder), ahead, ahead)
}

// Adopt moves the claims of another ledger here, and deletes that one.
func (l Ledger) Adopt(ctx context.Context, other Ledger) error {
	moving, err := other.List()
	if err != nil || len(moving) == 0 {
		return err
	}
	lock, err := l.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	for _, claim := range moving {
		if err := l.write(claim); err != nil {
			return err
		}
	}
	return os.RemoveAll(string(other))
}

// create makes the folder one in which each login can add claims, and remove only its own.
func (l Ledger) create() error {
	if err := os.Mkdir(string(l), 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := os.Lstat(string(l)); err != nil || !info.IsDir() {
		return errors.Join(err, fmt.Errorf("%s is not a folder", l))
	}
	_ = os.Chmod(string(l), 0o777|fs.ModeSticky) // only the login that made it can
	return nil
}

// List returns the claims in force.
func (l Ledger) List() ([]Claim, error) {
	entries, err := os.ReadDir(string(l))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the ledger of GPUs: %w", err)
	}
	var held []Claim
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".claim" {
			continue
		}
		claim, err := atomicfile.ReadJSON[Claim](filepath.Join(string(l), entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("a claim on GPUs is unreadable; delete it if its cluster is gone: %w", err)
		}
		// Another login's folder is usually closed to this one, and so counts as there.
		if _, err := os.Stat(claim.Folder); !errors.Is(err, fs.ErrNotExist) {
			held = append(held, claim)
		}
	}
	return held, nil
}

// Release gives up the claim of the node in folder, if it has one.
func (l Ledger) Release(folder string) error {
	if err := os.Remove(l.File(folder)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("giving up the node's GPUs: %w", err)
	}
	return nil
}

// File is the path of the claim of the node in folder.
func (l Ledger) File(folder string) string {
	return filepath.Join(string(l), fmt.Sprintf("%.12x.claim", sha256.Sum256([]byte(folder))))
}
