package task

import (
	"cmp"

	"github.com/aloft-run/aloft/internal/base/cron"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Schedule says when a managed job repeats.
type Schedule struct {
	Cron     string `json:"cron"`
	TimeZone string `json:"timezone"`
	// SkipMissed drops a time that passed while no controller ran. Overlap starts a run though the last has not ended.
	SkipMissed bool `json:"skip_missed,omitempty"`
	Overlap    bool `json:"overlap,omitempty"`
}

func readSchedule(n *yamlfile.Node) *Schedule {
	expression := n
	if n.Is(yamlfile.Map) {
		n.Fields("cron", "timezone", "if_missed", "if_running")
		expression = n.Require("cron")
	}
	schedule := &Schedule{
		Cron: expression.Word(), TimeZone: cmp.Or(n.Get("timezone").Word(), "UTC"),
		SkipMissed: n.Get("if_missed").OneOf("run", "skip") == "skip", Overlap: n.Get("if_running").OneOf("skip", "run") == "run",
	}
	if !expression.Is(yamlfile.Scalar) {
		return nil
	}
	if _, err := cron.Zone(schedule.TimeZone); err != nil {
		n.Get("timezone").Errorf("%v", err)
	} else if _, err := cron.Parse(schedule.Cron, schedule.TimeZone); err != nil {
		expression.Errorf("%v", err)
	}
	return schedule
}

// moveSchedule gives the header's schedule to the first task, which carries it for the whole job.
func moveSchedule(header *yamlfile.Node, documents []*yamlfile.Node) {
	schedule := header.Get("schedule")
	for i, document := range documents {
		if own := document.Get("schedule"); own != nil && (i > 0 || schedule != nil) {
			own.Key.Errorf("a schedule repeats all the tasks of the file; write it once, in the header")
		}
	}
	header.Delete("schedule")
	if schedule != nil && len(documents) > 0 && documents[0].Is(yamlfile.Map) {
		documents[0].Set("schedule", schedule)
	}
}
