package deadline

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	// estimateWeight is how much measured progress counts as much as the user's estimate of the duration.
	estimateWeight = 0.02
	// A job that reports no checkpoints is taken to save this often, or ten times in all if that is more often.
	assumedSaveEvery = 30 * time.Minute
	// transferPrice is what a GB is taken to cost between regions, and assumedGB the size of a checkpoint that nobody has given.
	transferPrice = 0.02
	assumedGB     = 50
)

// Report is the latest of what a job has written to its progress file.
type Report struct {
	// Done and Saved are shares of the work. Each is -1 if the job has not said.
	Done, Saved float64
	SizeGB      float64
	// Unread is the last line that was no report.
	Unread string
}

// ParseReport reads lines such as "progress 0.42", "progress 42%" and "checkpoint 400/1000 12GB".
// A last line that has no end yet is left for the next reading.
func ParseReport(lines string) Report {
	r := Report{Done: -1, Saved: -1}
	for line := range strings.Lines(lines[:strings.LastIndexByte(lines, '\n')+1]) {
		words := append(strings.Fields(line), "", "", "", "")
		share, isShare := parseShare(words[1])
		size, err := strconv.ParseFloat(strings.TrimSuffix(strings.ToUpper(cmp.Or(words[2], "0")), "GB"), 64)
		switch {
		case words[0] == "":
		case words[0] == "progress" && isShare && words[2] == "":
			r.Done = share
		case words[0] == "checkpoint" && isShare && err == nil && size >= 0 && size < 1e9 && words[3] == "":
			r.Done, r.Saved, r.SizeGB = max(r.Done, share), share, cmp.Or(size, r.SizeGB)
		default:
			r.Unread = strings.TrimSpace(line)
		}
	}
	return r
}

func parseShare(text string) (float64, bool) {
	part, whole, isFraction := strings.Cut(text, "/")
	if percent, isPercent := strings.CutSuffix(text, "%"); isPercent {
		part, whole = percent, "100"
	} else if !isFraction {
		whole = "1"
	}
	numerator, err := strconv.ParseFloat(part, 64)
	denominator, otherErr := strconv.ParseFloat(whole, 64)
	share := numerator / denominator
	return share, err == nil && otherErr == nil && share >= 0 && share <= 1
}

// Progress is how far a job has got over all its attempts. Its methods take the user's estimate of the duration.
type Progress struct {
	// Done and Saved are shares of the work, as of At. That is zero while no attempt is at work.
	Done  float64   `json:"done"`
	Saved float64   `json:"saved"`
	At    time.Time `json:"at,omitzero"`
	// Reports means that the job reports its progress. Otherwise Done is the time that it has run, over its duration.
	Reports bool `json:"reports,omitempty"`
	// IsFresh means that Done was reported by the attempt that is at work.
	IsFresh bool `json:"is_fresh,omitempty"`
	// The job has been seen to do Measured of its work in MeasuredTime.
	Measured     float64       `json:"measured,omitempty"`
	MeasuredTime time.Duration `json:"measured_time,omitempty"`
	// Furthest is the most that it has reported as done.
	Furthest float64 `json:"furthest,omitempty"`
	// SaveGap is the share of the work between its last two checkpoints, and SizeGB their size.
	SaveGap float64 `json:"save_gap,omitempty"`
	SizeGB  float64 `json:"size_gb,omitempty"`
}

// Begin notes when an attempt's run script began.
func (p *Progress) Begin(at time.Time) { p.At, p.IsFresh = at, false }

// Note takes in what the attempt that is at work had reported by a time.
func (p *Progress) Note(r Report, at time.Time) {
	if r.Done < 0 {
		return
	}
	// A job that resumes may count from 0, and then leap to its checkpoint. So only new ground says how fast it works.
	if isNewGround := p.Done > 0 && p.Done >= p.Furthest; p.IsFresh && isNewGround && r.Done > p.Done && at.After(p.At) {
		p.Measured, p.MeasuredTime = p.Measured+r.Done-p.Done, p.MeasuredTime+at.Sub(p.At)
	}
	if !p.Reports { // what was only assumed to be saved gives way
		p.Saved = 0
	}
	if r.Saved > p.Saved {
		p.SaveGap = r.Saved - p.Saved
	}
	if r.Saved >= 0 {
		p.Saved, p.SizeGB = r.Saved, cmp.Or(r.SizeGB, p.SizeGB)
	}
	if !p.IsFresh || r.Done != p.Done {
		p.At = at
	}
	p.Done, p.Saved, p.Reports, p.IsFresh = r.Done, min(p.Saved, r.Done), true, true
	p.Furthest = max(p.Furthest, r.Done)
}

// Ran notes that the attempt was still at work at a time, which is all that is known of a job that does not report.
func (p *Progress) Ran(estimate time.Duration, at time.Time) {
	if !p.Reports {
		p.Done, p.At = p.DoneBy(estimate, at), at
	}
}

// End notes that an attempt has ended before the work was done. It counts no work past the last time that the attempt was heard of.
// Having had SIGTERM proves nothing, as most programs die of it without saving.
func (p *Progress) End(estimate time.Duration, canSave bool) {
	switch {
	case !canSave:
		p.Saved = 0
	case !p.Reports:
		p.Saved = max(p.Saved, p.Done-float64(p.SaveEvery(estimate))/float64(estimate))
	}
	p.Done, p.At, p.IsFresh = p.Saved, time.Time{}, false
}

// Duration is how long all the work takes, as corrected by the reports.
func (p *Progress) Duration(estimate time.Duration) time.Duration {
	const longest = 10 * 365 * 24 * time.Hour
	corrected := (float64(p.MeasuredTime) + estimateWeight*float64(estimate)) / (p.Measured + estimateWeight)
	return time.Duration(math.Round(min(corrected, float64(longest))))
}

// DoneBy is the share of the work that is done by a time. A job that reports is given credit for a short silence only.
func (p *Progress) DoneBy(estimate time.Duration, now time.Time) float64 {
	if p.At.IsZero() {
		return p.Done
	}
	since := max(0, now.Sub(p.At))
	if p.Reports {
		since = min(since, max(p.SaveEvery(estimate), TryEvery))
	}
	return min(1, p.Done+float64(since)/float64(p.Duration(estimate)))
}

// SaveEvery is the most work that a preemption is expected to undo.
func (p *Progress) SaveEvery(estimate time.Duration) time.Duration {
	assumed := min(assumedSaveEvery, estimate/10)
	if !p.Reports {
		return assumed
	}
	seen := time.Duration(max(p.SaveGap, p.Done-p.Saved) * float64(p.Duration(estimate)))
	if p.SaveGap == 0 {
		return max(seen, assumed)
	}
	return seen
}

// Describe fills in the work of a state, whose Now, Pinned and Held are set. sizeGB is that of a checkpoint, or 0 if it is unknown.
func (p *Progress) Describe(s *State, estimate time.Duration, sizeGB float64) {
	done, whole := p.DoneBy(estimate, s.Now), float64(p.Duration(estimate))
	s.Work, s.SaveEvery = max(time.Second, time.Duration((1-done)*whole)), p.SaveEvery(estimate)
	s.MoveCost = p.MoveCost(sizeGB)
	if s.Pinned {
		s.MoveCost = 0
	}
	if s.Held != nil {
		s.Held.Unsaved = time.Duration(max(0, done-p.Saved) * whole)
		if !p.Reports {
			s.Held.Unsaved = min(s.Held.Unsaved, s.SaveEvery)
		}
	}
}

// MoveCost is what it costs to read the job's checkpoint from another region. sizeGB stands in if the job has reported no size.
func (p *Progress) MoveCost(sizeGB float64) float64 {
	return transferPrice * cmp.Or(p.SizeGB, sizeGB, assumedGB)
}
