package wire

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
)

// SummaryMark stands for the Summary of an Outcome in the body of Autodown.Report.
const SummaryMark = "${SUMMARY}"

// The fields of a summary, which are numbers in base 36. The exit codes follow them.
const (
	summaryState = iota
	summarySeries
	summaryEpoch
	summaryEnded
	summaryRanFor
	// summaryNonce makes each report differ, as some clouds refuse a name that a lost reply has already taken.
	summaryNonce
	summaryFields
)

// The state is the index of the job's status in endStatuses, with these flags.
const (
	summaryOverdue   = 8
	summaryDisrupted = 16
	// summaryCause is the unit of the index, from 1, of the job's cause in healedCauses.
	summaryCause = 32
)

func endStatuses() []JobStatus {
	return []JobStatus{Succeeded, Failed, FailedSetup, FailedDriver, Cancelled}
}

// healedCauses are those after which a controller recovers a job.
func healedCauses() []Cause { return []Cause{BadGPU, ReportedBadGPU, Hang} }

// Summary says how an attempt ended in about 25 letters, digits and dashes, and at most 42, so that it fits in a tag or a name.
func (o *Outcome) Summary(now time.Time) string {
	const mostCodes, nonces = 4, 36 * 36 * 36
	job, fields := o.Job, make([]int64, summaryFields)
	fields[summaryState] = int64(slices.Index(endStatuses(), job.Status))
	if job.Overdue {
		fields[summaryState] |= summaryOverdue
	}
	if job.Disrupted {
		fields[summaryState] |= summaryDisrupted
	}
	if job.Finding != nil {
		fields[summaryState] += summaryCause * int64(1+slices.Index(healedCauses(), job.Finding.Cause))
	}
	fields[summarySeries], fields[summaryEpoch] = digestOf(o.Attempt.Series), int64(o.Attempt.Epoch)
	fields[summaryEnded], fields[summaryNonce] = max(0, job.Ended.Unix()), now.Unix()%nonces
	if !job.Started.IsZero() {
		fields[summaryRanFor] = max(0, job.Ended.Unix()-job.Started.Unix())
	}
	codes := slices.Compact(slices.Sorted(slices.Values(job.Codes)))
	for _, code := range codes[:min(len(codes), mostCodes)] {
		fields = append(fields, int64(uint8(code)))
	}
	words := make([]string, len(fields))
	for i, field := range fields {
		words[i] = strconv.FormatInt(field, 36)
	}
	return strings.Join(words, "-")
}

// ParseSummary undoes Summary. It returns nil for any other text.
func ParseSummary(text string) *Outcome {
	var fields []int64
	for word := range strings.SplitSeq(text, "-") {
		field, err := strconv.ParseInt(word, 36, 64)
		if err != nil {
			return nil
		}
		fields = append(fields, field)
	}
	state := fields[summaryState]
	status, cause := state%summaryOverdue, state/summaryCause
	if len(fields) < summaryFields || status >= int64(len(endStatuses())) || cause > int64(len(healedCauses())) {
		return nil
	}
	job := Job{
		Status: endStatuses()[status], Overdue: state&summaryOverdue != 0, Disrupted: state&summaryDisrupted != 0,
		Started: time.Unix(fields[summaryEnded]-fields[summaryRanFor], 0), Ended: time.Unix(fields[summaryEnded], 0),
	}
	for _, code := range fields[summaryFields:] {
		job.Codes = append(job.Codes, int(code))
	}
	switch {
	case job.Disrupted:
		job.Reason = "a node was lost or shut down"
	case cause > 0:
		job.Finding = &Finding{Cause: healedCauses()[cause-1], Node: -1, Text: "a GPU was faulty"}
		if job.Finding.Cause == Hang {
			job.Finding.Text = "it hung"
		}
		job.Reason = job.Finding.Text
	case len(job.Codes) > 0:
		job.Reason = fmt.Sprintf("it exited with code %d", job.Codes[0])
	case job.Status != Succeeded:
		job.Reason = "it ended as " + string(job.Status)
	}
	attempt := Attempt{Series: strconv.FormatInt(fields[summarySeries], 10), Epoch: int(fields[summaryEpoch])}
	return &Outcome{Attempt: attempt, Job: job, Summarised: true}
}

// digestOf stands for a series in a summary. The jobs of a pool share a worker, so the epoch alone does not tell their attempts apart.
func digestOf(series string) int64 { return int64(crc32.ChecksumIEEE([]byte(series)) >> 1) }

func (o *Outcome) isOf(attempt Attempt) bool {
	if o.Summarised {
		attempt.Series = strconv.FormatInt(digestOf(attempt.Series), 10)
	}
	return o.Attempt == attempt
}
