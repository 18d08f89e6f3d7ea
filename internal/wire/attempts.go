package wire

import "time"

// Calls about the attempts of managed jobs.
const (
	// Revoke cancels every attempt of a series up to the given one, and refuses them from then on.
	Revoke Method[Revocation, None] = "attempts.revoke"
	// SetHosts makes names resolve on every node. It returns why they are only in HostsFile, if so.
	SetHosts Method[[]Host, string] = "hosts.set"
)

// Superseded is the code with which Submit refuses an attempt that was revoked or replaced.
const Superseded Code = "superseded"

// HostsFile is under a node's home, and lists the names of SetHosts as /etc/hosts would.
const HostsFile = ".sky/jobgroup_hosts"

// Attempt names one try at a task of a managed job. A head runs one attempt of
// a series at a time, and none with a lower epoch than it has seen.
type Attempt struct {
	Series string `json:"series"`
	Epoch  int    `json:"epoch"`
}

// Revocation ends an attempt.
type Revocation struct {
	Attempt
	// Grace is the time between SIGTERM and SIGKILL, or 0 for the usual.
	Grace time.Duration `json:"grace,omitempty"`
}

// Host is a name for an address.
type Host struct {
	Name string `json:"name"`
	IP   string `json:"ip"`
}

// Outcome is what a head leaves with its provider about an attempt that ended while its controller was away.
type Outcome struct {
	Attempt Attempt `json:"attempt"`
	Job     Job     `json:"job"`
	// Log is the end of the job's log, which starts at Offset.
	Log    []byte `json:"log"`
	Offset int64  `json:"offset"`
	// Summarised means that it was kept as a summary, which has no log, only a digest of the Series, and no Reason of the job's own.
	Summarised bool `json:"-"`
	// Others are the attempts of other jobs that ended on the same worker of a pool, newest first.
	Others []Outcome `json:"others,omitempty"`
}

// Of returns the outcome of an attempt, or nil if that is not among these.
func (o *Outcome) Of(attempt Attempt) *Outcome {
	if o == nil || o.isOf(attempt) {
		return o
	}
	for i := range o.Others {
		if o.Others[i].isOf(attempt) {
			return &o.Others[i]
		}
	}
	return nil
}

// OutcomeMark stands for an Outcome, as JSON in base64, in the body of Autodown.Report.
const OutcomeMark = "${OUTCOME}"
