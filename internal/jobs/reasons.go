package jobs

import (
	"fmt"
	"math"
	"strings"

	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// lineWriter builds a store.JobLine. Many jobs wait for one reason, which is put into words once.
type lineWriter struct {
	store.JobLine
	snapshot *snapshot
	known    map[scheduler.Reason]int
	texts    map[string]int
}

func (w *lineWriter) indexOf(text string) int {
	if _, known := w.texts[text]; !known {
		w.texts[text], w.Reasons = len(w.Reasons), append(w.Reasons, text)
	}
	return w.texts[text]
}

func (w *lineWriter) add(t *ticket, reason string) { w.Add(t.run.job.ID, w.indexOf(reason)) }

func (w *lineWriter) addVerdict(t *ticket, reason scheduler.Reason) {
	index, known := w.known[reason]
	if !known {
		text := w.snapshot.describe(reason, t.run.job.Pool)
		if isShort := reason.Cause == scheduler.NoRoom || reason.Cause == scheduler.Scattered || reason.Cause == scheduler.Reserved; isShort &&
			w.snapshot.oneOfMany[reason.Option] {
			text = w.snapshot.ways[reason.Option].Infra + ": " + text
		}
		index = w.indexOf(text)
		w.known[reason] = index
	}
	t.reason = w.Reasons[index]
	w.Add(t.run.job.ID, index)
}

const withinLimit = "waiting within "

// ReasonForOthers is as much of a waiting job's reason as those who do not own it may know.
func ReasonForOthers(reason string) string {
	if strings.HasPrefix(reason, withinLimit) {
		return withinLimit + "its owner's limits"
	}
	return reason
}

func (s *snapshot) isSilent(site *Site) bool {
	return site != nil && s.queue.sites[site.Key].err != nil && !s.queue.sites[site.Key].isDenied()
}

// describe says in a few words why a job waits.
func (s *snapshot) describe(r scheduler.Reason, pool string) string {
	switch way := s.ways[r.Option]; {
	case r.Cause == scheduler.SoldOut && pool == "" && s.isSilent(way.Site):
		return fmt.Sprintf("waiting for %s to answer; `aloft check` may say why it does not", way.Infra)
	case r.Cause == scheduler.SoldOut && pool == "":
		return "waiting for capacity on " + way.Infra
	case r.Cause == scheduler.Preempting:
		return "waiting for preempted jobs to end"
	case r.Cause == scheduler.Reserved:
		return fmt.Sprintf("waiting behind job %d", s.tickets[r.Behind].run.job.ID)
	case r.Cause == scheduler.OverLimit && s.resources[r.Limit].parallel > 0:
		return fmt.Sprintf("waiting for its turn under --max-parallel %d", s.resources[r.Limit].parallel)
	case r.Cause == scheduler.OverLimit:
		limit := limitsByKind(s.resources[r.Limit].limits)[r.Kind]
		needs := r.Option.Total[r.Kind]
		if needs > *limit.value {
			return fmt.Sprintf("%slimits.%s of %s, which must be raised; it needs %s", withinLimit, limit.key, rounded(*limit.value), rounded(needs))
		}
		return fmt.Sprintf("%slimits.%s of %s; it needs %s, and %s left", withinLimit, limit.key, rounded(*limit.value), rounded(needs),
			counted(r.Free))
	case pool != "" && len(r.Option.Parts[0].Slots) == 0 && r.Cause != scheduler.SoldOut:
		return "no ready worker of the pool has what it asks for"
	case pool != "":
		return "waiting for a worker of the pool " + pool
	case s.passesOver[r.Option] != "":
		return fmt.Sprintf("%s; %s is avoided for a faulty GPU", describeShortage(r, way), s.passesOver[r.Option])
	default:
		return describeShortage(r, way)
	}
}

func describeShortage(r scheduler.Reason, way *Way) string {
	nodes := r.Option.Parts[r.Part]
	if len(nodes.Slots) == 0 {
		return "waiting for a suitable machine; none is ready on " + way.Infra
	}
	if len(way.Parts) > 1 {
		return fmt.Sprintf("waiting for room for all %d tasks of its group at once", len(way.Parts))
	} else if r.Cause == scheduler.Scattered {
		return "waiting for machines that each have all that a node needs"
	}
	units := map[scheduler.Kind]string{
		scheduler.GPUs: way.Parts[0].Accelerator.Name, scheduler.CPUs: "CPUs", scheduler.MemoryGB: "GB of memory",
	}
	wanted := rounded(nodes.Slots[0].Takes[r.Kind]) + " " + units[r.Kind]
	switch {
	case nodes.Nodes > 1:
		return fmt.Sprintf("waiting for %d nodes with %s each; %s free in all", nodes.Nodes, wanted, counted(r.Free))
	case len(nodes.Slots) > 1 && r.Free > 0:
		return fmt.Sprintf("waiting for %s; at most %s free on one machine", wanted, counted(r.Free))
	}
	return fmt.Sprintf("waiting for %s; %s free", wanted, counted(r.Free))
}

func rounded(n float64) string { return task.FormatNumber(math.Round(n*100) / 100) }

func counted(n float64) string {
	switch text := rounded(n); text {
	case "0":
		return "none is"
	case "1":
		return "1 is"
	default:
		return text + " are"
	}
}
