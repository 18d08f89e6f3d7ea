package resttest

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Limits is how a cloud behaves over time, which no spec says. They apply only in simulated time: see Subject.Simulate.
type Limits struct {
	Rates []Rate
	// RetryAfter means that a throttled request is told how long to wait.
	RetryAfter bool
	// ListedAfter is how long a new machine is missing from every GET.
	ListedAfter time.Duration
	// Boot is how long a new machine has the status Booting, and cannot be deleted.
	Boot    time.Duration
	Booting string
}

// Rate allows Count requests in any period of the length Per.
type Rate struct {
	// Of is a method and the end of a path, such as "GET /keys". If it is empty, every request counts.
	Of    string
	Count int
	Per   time.Duration
}

func (r Rate) covers(req *http.Request) bool {
	method, end, _ := strings.Cut(r.Of, " ")
	return r.Of == "" || req.Method == method && strings.HasSuffix(req.URL.Path, end)
}

// throttle reports whether a request is over a rate. One that is not counts towards each rate that covers it.
func (f *Fleet) throttle(w http.ResponseWriter, req *http.Request) bool {
	var wait time.Duration
	for _, rate := range f.limits.Rates {
		if served := f.served[rate]; rate.covers(req) && len(served) >= rate.Count {
			wait = max(wait, time.Until(served[len(served)-rate.Count].Add(rate.Per)))
		}
	}
	if wait > 0 {
		f.Throttled++
		if f.limits.RetryAfter {
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
		}
		return true
	}
	for _, rate := range f.limits.Rates {
		if rate.covers(req) {
			f.served[rate] = append(f.served[rate], time.Now())
		}
	}
	return false
}

// withinLimits runs a handler as the account's limits allow.
func (f *Fleet) withinLimits(w http.ResponseWriter, req Request, handle func(Request) (int, any)) (int, any) {
	if f.throttle(w, req.Request) {
		return f.Refuse(http.StatusTooManyRequests, "too many requests")
	}
	if d := f.Dialect; d.LongestName > 0 && f.IsCreate(req.Request) && len(Text(req.Body, d.NameField)) > d.LongestName {
		return f.Refuse(http.StatusBadRequest, "the name is too long")
	}
	for _, m := range f.Machines {
		if m.booting && time.Since(m.made) >= f.limits.Boot {
			m.booting, m.Status = false, f.Dialect.On
		}
	}
	if req.Method == http.MethodGet && f.limits.ListedAfter > 0 {
		all := f.Machines
		f.Machines = slices.DeleteFunc(slices.Clone(all), func(m *Machine) bool { return time.Since(m.made) < f.limits.ListedAfter })
		defer func() { f.Machines = all }()
	}
	return handle(req)
}
