package api

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
)

// The sets of job IDs.
type (
	// IDRange is the IDs from one to another.
	IDRange = store.IDRange
	// IDRanges is a set of IDs.
	IDRanges = store.IDRanges
)

// DescribeIDs gives IDs as a command line takes them, such as 3,5-9.
func DescribeIDs(ids []int) string { return store.RangesOf(ids).String() }

// JobPicker picks managed jobs: those among IDs and Ranges, if either is set, that pass the other fields.
// An ID picks its job whoever launched it. Everything else picks only the caller's jobs, unless AllUsers is set.
type JobPicker struct {
	IDs    []int    `json:"ids,omitempty"`
	Ranges IDRanges `json:"ranges,omitempty"`
	// Name may be a glob.
	Name     string `json:"name,omitempty"`
	Pool     string `json:"pool,omitempty"`
	AllUsers bool   `json:"all_users,omitempty"`
}

// HasIDs reports whether the picker has an ID or a range.
func (p JobPicker) HasIDs() bool { return len(p.IDs)+len(p.Ranges) > 0 }

// IsSpecific reports whether the picker names jobs, by ID or by name. It is then an error if there are none.
func (p JobPicker) IsSpecific() bool { return p.HasIDs() || p.Name != "" }

// HasGlob reports whether Name is a pattern. No job's name has these characters.
func (p JobPicker) HasGlob() bool { return strings.ContainsAny(p.Name, "*?[") }

func (p JobPicker) subject() string {
	words := slices.Concat([]string{p.Name, p.Pool}, convertAll(p.IDs, strconv.Itoa), []string{p.Ranges.String()})
	if p.AllUsers {
		words = append(words, "of all users")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

func (p JobPicker) glob() string { return strings.ReplaceAll(p.Name, "[!", "[^") }

func (p JobPicker) matchesName(name string) bool {
	matches, _ := path.Match(p.glob(), name) // check has refused a bad pattern
	return matches || p.Name == ""
}

func (p JobPicker) check() error {
	if len(p.IDs) > MaxNumJobs || len(p.Ranges) > store.MaxRanges {
		return errcode.Errorf(errcode.Invalid, "a request can name at most %d jobs and %d ranges", MaxNumJobs, store.MaxRanges)
	}
	for _, r := range p.Ranges {
		if r.First < 1 || r.Last < r.First {
			return errcode.Errorf(errcode.Invalid, "%d-%d is not a range of job IDs; write the lower ID first, as in 5-9", r.First, r.Last)
		}
	}
	if _, err := path.Match(p.glob(), ""); err != nil {
		return errcode.Errorf(errcode.Invalid, "%q is not a valid pattern: a [ needs its ]", p.Name)
	}
	return nil
}

// filter is the picker less its IDs and its glob.
func (p JobPicker) filter(call Call) store.JobFilter {
	filter := store.JobFilter{Pool: p.Pool}
	if !p.HasGlob() {
		filter.Name = p.Name
	}
	if !p.AllUsers {
		filter.OwnerID = call.Caller.ID
	}
	if call.Needs(auth.Admin, "") != nil {
		filter.Workspaces = append([]string{""}, call.Member.Workspaces...)
	}
	return filter
}

// find lists the picked jobs that the caller may see, newest first.
func (p JobPicker) find(ctx context.Context, state *store.Store, call Call) ([]store.JobSummary, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	var filters []store.JobFilter
	if len(p.IDs) > 0 {
		anyones := p.filter(call)
		anyones.IDs, anyones.OwnerID = p.IDs, ""
		filters = append(filters, anyones)
	}
	if len(p.IDs) == 0 || len(p.Ranges) > 0 {
		own := p.filter(call)
		own.Ranges = p.Ranges
		filters = append(filters, own)
	}
	var found []store.JobSummary
	for _, filter := range filters {
		some, err := state.JobSummaries(ctx, filter)
		if err != nil {
			return nil, err
		}
		found = append(found, some...)
	}
	slices.SortFunc(found, func(a, b store.JobSummary) int { return cmp.Compare(b.ID, a.ID) })
	found = slices.CompactFunc(found, func(a, b store.JobSummary) bool { return a.ID == b.ID })
	return slices.DeleteFunc(found, func(job store.JobSummary) bool { return !p.matchesName(job.Name) }), nil
}

// pick is find that fails with errcode.NoSuchJob if the picker's name, or any of its IDs or ranges, matches nothing.
func (p JobPicker) pick(ctx context.Context, state *store.Store, call Call) ([]store.JobSummary, error) {
	found, err := p.find(ctx, state, call)
	if err != nil {
		return nil, err
	}
	ids := idsOf(found)
	slices.Reverse(ids)
	named, whose := "", "you have"
	if p.Name != "" {
		named = fmt.Sprintf(" named %q", p.Name)
	}
	if p.AllUsers {
		whose = "there is"
	}
	for _, id := range p.IDs {
		if _, there := slices.BinarySearch(ids, id); !there {
			return nil, errcode.Errorf(errcode.NoSuchJob, "there is no managed job %d%s; `aloft jobs queue` lists those there are", id, named)
		}
	}
	for _, r := range p.Ranges {
		if at, _ := slices.BinarySearch(ids, r.First); at == len(ids) || ids[at] > r.Last {
			return nil, errcode.Errorf(errcode.NoSuchJob, "%s no managed job%s among %s; `aloft jobs queue -u` lists everyone's", whose, named, r)
		}
	}
	if len(found) == 0 && p.Name != "" {
		return nil, errcode.Errorf(errcode.NoSuchJob, "%s no managed job%s; `aloft jobs queue` lists yours", whose, named)
	}
	return found, nil
}

// usableJobs returns the records of jobs, oldest first, or fails if the caller may not use one of them.
func usableJobs(ctx context.Context, state *store.Store, call Call, ids []int) ([]*store.ManagedJob, error) {
	records, err := state.JobsIn(ctx, store.RangesOf(ids))
	if err != nil {
		return nil, err
	}
	slices.Reverse(records)
	for _, job := range records {
		if err := call.MayUseJob(job); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// latestRetries returns the jobs, oldest first, with each one that has been retried replaced by its latest retry.
func latestRetries(ctx context.Context, state *store.Store, ranges IDRanges) (latest []store.JobSummary, _ error) {
	for len(ranges) > 0 {
		found, err := state.JobSummariesIn(ctx, ranges)
		if err != nil {
			return nil, err
		}
		var retries []int
		for _, job := range found {
			if job.RetriedBy != 0 {
				retries = append(retries, job.RetriedBy)
			} else {
				latest = append(latest, job)
			}
		}
		ranges = store.RangesOf(retries)
	}
	slices.SortFunc(latest, func(a, b store.JobSummary) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(latest, func(a, b store.JobSummary) bool { return a.ID == b.ID }), nil
}

func idsOf(jobs []store.JobSummary) []int {
	return convertAll(jobs, func(job store.JobSummary) int { return job.ID })
}

func noSuchJob(id int) error {
	return errcode.Errorf(errcode.NoSuchJob, "there is no managed job %d; `aloft jobs queue` lists those there are", id)
}
