package config

import (
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
)

const (
	defaultPreemptionGrace = 30 * time.Second
	maxPreemptionGrace     = time.Hour
	// HighestPriority is the most that a task may ask for, and its negative the least.
	HighestPriority = 1000
	leastWeight     = 0.001
)

// Queue is the rules by which managed jobs take turns. Workspaces have their own weights and guarantees.
type Queue struct {
	// PreemptionGrace is the time between SIGTERM and SIGKILL for a job that is preempted.
	PreemptionGrace time.Duration
	// MaxPriority is by role, and lacks the roles that have no bound.
	MaxPriority map[string]int
	weights     map[string]float64
}

// WeightOf returns the weight of the user with a name, or 0 if none is set.
func (q Queue) WeightOf(name string) float64 { return q.weights[strings.ToLower(name)] }

func queueSchema() Section {
	priority := Setting(func(n *yamlfile.Node) { readPriority(n) })
	return Section{
		"preemption_grace": Setting(func(n *yamlfile.Node) { readGrace(n) }),
		"max_priority":     Section{"user": priority, "admin": priority},
		"weights":          MapOf(Number(leastWeight)),
	}
}

func readPriority(n *yamlfile.Node) int { return n.Int(0, HighestPriority) }

func readGrace(n *yamlfile.Node) time.Duration {
	if n == nil {
		return defaultPreemptionGrace
	}
	grace := n.Duration(time.Second)
	if grace < time.Second || grace > maxPreemptionGrace {
		n.Errorf("must be from 1s to 1h")
	}
	return grace
}

func readQueue(ls Values) Queue {
	q := Queue{PreemptionGrace: readGrace(ls.Top("preemption_grace")), MaxPriority: map[string]int{}}
	for _, role := range []string{"user", "admin"} {
		if n := ls.Top("max_priority", role); n != nil {
			q.MaxPriority[role] = readPriority(n)
		}
	}
	q.weights = readNumbers(ls.At("weights"), strings.ToLower)
	return q
}

func readGuarantee(ls Values) map[string]float64 { return readNumbers(ls, accelerator.Name) }

// readNumbers merges maps of numbers, with each name in its usual spelling.
func readNumbers(ls Values, spell func(string) string) (numbers map[string]float64) {
	for _, source := range ls {
		for _, entry := range source.Entries() {
			if numbers == nil {
				numbers = map[string]float64{}
			}
			numbers[spell(entry.Name())] = entry.Number(0)
		}
	}
	return numbers
}
