// Package staged records what launches have given a node, so that a node which
// replaces a lost one runs no job until it has what the others have.
package staged

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// Ledger is one node's record.
type Ledger struct {
	Dir nodedir.Dir
	// Succeeded reports whether a script has ended well on this node.
	Succeeded func(wire.ProcID) bool

	mu sync.Mutex
}

type entry struct {
	wire.Staged
	// Script is set for a setup, which counts only once it has succeeded.
	Script wire.ProcID `json:"script,omitzero"`
}

func (l *Ledger) givenFile() string    { return l.Dir.Path("staged.json") }
func (l *Ledger) expectedFile() string { return l.Dir.Path("expected.json") }

func (l *Ledger) entries() []entry {
	entries, _ := atomicfile.ReadJSON[[]entry](l.givenFile()) // absent until the first
	return entries
}

func (l *Ledger) counts(e entry) bool { return e.Kind != wire.StagedSetup || l.Succeeded(e.Script) }

// Add records that the node has been given something.
func (l *Ledger) Add(item wire.Staged) error { return l.add(entry{Staged: item}) }

// AddSetup records a setup that is about to start.
func (l *Ledger) AddSetup(spec wire.ProcSpec) error {
	digest := fmt.Sprintf("%.8x", sha256.Sum256([]byte(spec.Script)))
	return l.add(entry{wire.Staged{Kind: wire.StagedSetup, Name: spec.JobName, Digest: digest}, spec.ID})
}

// AdoptSetup starts the record of a node that has none from its last setup, which a first-format node knows only by its script.
func (l *Ledger) AdoptSetup(lastJob int) error {
	if _, err := os.Stat(l.givenFile()); err == nil {
		return nil
	}
	for id := (wire.ProcID{Job: lastJob, Step: wire.StepSetup}); id.Job > 0; id.Job-- {
		if script, err := os.ReadFile(l.Dir.Path("procs", id.String(), "script.sh")); err == nil && l.Succeeded(id) {
			return l.AddSetup(wire.ProcSpec{ID: id, Script: strings.TrimSuffix(string(script), "\n")})
		}
	}
	return nil
}

// SetShipping records whether the node ships its logs. Once that is turned off, no node is expected to.
func (l *Ledger) SetShipping(on bool) error {
	item := wire.Staged{Kind: wire.StagedShipping}
	if on {
		return l.Add(item)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(
		atomicfile.WriteJSON(l.givenFile(), slices.DeleteFunc(l.entries(), func(e entry) bool { return e.Staged == item })),
		atomicfile.WriteJSON(l.expectedFile(), slices.DeleteFunc(l.expected(), func(other wire.Staged) bool { return other == item })))
}

func (l *Ledger) add(added entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := l.entries()
	if slices.ContainsFunc(entries, func(e entry) bool { return e.Staged == added.Staged && l.counts(e) }) {
		return nil
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Staged == added.Staged })
	if err := atomicfile.WriteJSON(l.givenFile(), append(entries, added)); err != nil {
		return fmt.Errorf("recording what the node has: %w", err)
	}
	return nil
}

// Expect tells a new node what the others have.
func (l *Ledger) Expect(items []wire.Staged) error {
	if len(items) == 0 {
		return nil
	}
	return atomicfile.WriteJSON(l.expectedFile(), items)
}

func (l *Ledger) expected() []wire.Staged {
	items, _ := atomicfile.ReadJSON[[]wire.Staged](l.expectedFile()) // only a replacement has the file
	return items
}

func (l *Ledger) given() (items []wire.Staged) {
	for _, e := range l.entries() {
		if l.counts(e) {
			e.Job = e.Script.Job
			items = append(items, e.Staged)
		}
	}
	return items
}

// All lists what the node has, and what it is expected to have.
func (l *Ledger) All() []wire.Staged { return Merge(l.expected(), l.given()) }

// standsFor reports whether a node that has one thing needs no other. A setup may have been edited, or its task renamed, but not both.
func standsFor(one, other wire.Staged) bool {
	if one.Kind == wire.StagedSetup && other.Kind == wire.StagedSetup {
		return one.Digest == other.Digest || one.Name == other.Name && one.Name != ""
	}
	return one.Kind == other.Kind && one.Name == other.Name
}

// Merge joins lists. Of several setups of one task it keeps the last, which is the task as it is now.
func Merge(lists ...[]wire.Staged) (merged []wire.Staged) {
	for _, item := range slices.Concat(lists...) {
		merged = slices.DeleteFunc(merged, func(other wire.Staged) bool { return standsFor(item, other) })
		merged = append(merged, item)
	}
	return merged
}

// Check fails with wire.NotStaged if the node lacks something that is expected of it.
func (l *Ledger) Check(cluster string) error {
	expected := l.expected()
	if len(expected) == 0 {
		return nil
	}
	given := l.given()
	var missing []string
	for _, want := range expected {
		if !slices.ContainsFunc(given, func(has wire.Staged) bool { return standsFor(has, want) }) {
			missing = append(missing, describe(want))
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return wire.Errorf(wire.NotStaged, "it has replaced a lost node, and lacks what the others were given: %s. "+
		"Run `aloft launch -c %s` with the task again; to do without, delete %s on that node",
		strings.Join(missing, ", "), cluster, l.expectedFile())
}

func describe(item wire.Staged) string {
	switch {
	case item.Kind == wire.StagedShipping:
		return "log shipping"
	case item.Kind == wire.StagedSetup && item.Name == "":
		return fmt.Sprint("the setup of job ", item.Job)
	case item.Kind == wire.StagedSetup:
		return "the setup of " + item.Name
	}
	return item.Name
}
