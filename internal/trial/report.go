package trial

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

// maxLogLines bounds the log of a report. Its end is what explains a failure.
const maxLogLines = 3000

// Verdict is passed, skipped or FAILED.
func (r Result) Verdict() string {
	if r.Failure != nil {
		return "FAILED"
	} else if r.Skipped != "" {
		return "skipped"
	}
	return "passed"
}

// Remark is what there is to say beside the verdict.
func (r Result) Remark() string {
	if r.Failure != nil {
		return r.Failure.Error()
	}
	return r.Skipped + r.Detail
}

// Report is a trial as text for a bug report. It is safe for concurrent use.
type Report struct {
	mu  sync.Mutex
	log []string
}

// Log adds a line to the report's log.
func (r *Report) Log(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log[max(0, len(r.log)+1-maxLogLines):], line)
}

// Watch returns a sink that also logs what it is told.
func (r *Report) Watch(events event.Sink) event.Sink {
	return func(e event.Event) {
		events.Send(e)
		if e.Text != "" {
			r.Log(fmt.Sprintf("%s %s %s", e.Kind, e.Time.Format("15:04:05.000"), e.Text))
		}
	}
}

// identifying matches what says whose account it is: IPv4 and e-mail addresses, UUIDs, AWS account numbers, ARNs and GCP projects.
var identifying = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}\b|[\w.+-]+@[\w-]+\.[\w.-]+|\b[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b|` +
		`\b\d{12}\b|\barn:aws[^\s"',]+|\bprojects/[\w.:-]+`)
})

// Text writes the report under some lines about the trial. It masks the private texts, and what identifies an account.
func (r *Report) Text(heading []string, results []Result, private []string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := append(slices.Clone(heading), "")
	for _, result := range results {
		lines = append(lines, strings.TrimSpace(
			fmt.Sprintf("%-17s %-7s %7s  %s", result.Check, result.Verdict(), result.Took.Round(100*time.Millisecond), result.Remark())))
	}
	text := strings.Join(slices.Concat(lines, []string{"", "Log:"}, r.log), "\n") + "\n"
	// The longest comes first, as one may contain another.
	for _, hidden := range slices.SortedFunc(slices.Values(private), func(a, b string) int { return len(b) - len(a) }) {
		if len(hidden) >= 6 { // masking a value such as 1 would garble every line
			text = strings.ReplaceAll(text, hidden, "<masked>")
		}
	}
	return identifying().ReplaceAllString(text, "<masked>")
}
