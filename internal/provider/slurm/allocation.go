package slurm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/provider/slurm/login"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// An allocation has a folder, which its batch job and its clients share. Making that folder is what takes the cluster's name.
// The client writes recordFile, jobFile, the script and a port.N for each agent. batch.sh writes the rest.
const (
	recordFile = "record.json"
	jobFile    = "job"
	outputFile = "output"
	// reasonFile has one word, and is there once the allocation has begun to end. endingFile is there if it ended by autodown.
	reasonFile = "reason"
	endingFile = "ending.json"
	// bellFile is in a folder beside those of the allocations.
	bellFolder, bellFile = ".bell", "bell"

	// maxNodes bounds what a damaged record can cost.
	maxNodes = 10_000

	jobPrefix = "aloft-"
	// homesFolder holds the nodes' home folders, which aloft never deletes.
	homesFolder = "aloft-clusters"
)

// allocation is the batch job of one cluster, whether or not there is one.
type allocation struct {
	account
	identity
	ref provider.Ref
}

func (p *Provider) allocation(ref provider.Ref) (allocation, error) {
	al, who := allocation{ref: ref}, login.Account{Cluster: ref.Region}
	if err := json.Unmarshal([]byte(ref.Identity), &al.identity); err != nil {
		return al, fmt.Errorf("the record of %s does not say where its files are: %w", ref.Name, err)
	}
	if al.Sudo {
		who.Person = ref.Scope
	}
	al.account = p.account(who)
	return al, nil
}

func (al allocation) path(names ...string) string {
	return path.Join(al.folder(), al.ref.CloudName, path.Join(names...))
}

func (al allocation) jobName() string { return jobPrefix + al.ref.CloudName }

// homes is the start of the path of the folder that holds the nodes' homes. A dash and the job's ID follow.
func (al allocation) homes() string {
	return path.Join(al.Workdir, homesFolder, al.ref.Name, al.SlurmName)
}

func (al allocation) staleBefore(ctx context.Context) time.Time {
	return al.account.staleBefore(ctx, path.Join(al.folder(), bellFolder))
}

// record is what is kept with an allocation.
type record struct {
	Ref      provider.Ref     `json:"ref"`
	Launch   string           `json:"launch,omitempty"`
	Created  time.Time        `json:"created"`
	NumNodes int              `json:"num_nodes"`
	Ports    []task.PortRange `json:"ports,omitempty"`
	Core     []byte           `json:"core,omitempty"`
}

// files is an allocation's folder. It is nil if there is none.
type files map[string][]byte

func (al allocation) read(ctx context.Context) (files, error) {
	return al.ReadFolder(ctx, al.path())
}

func (f files) text(name string) string { return strings.TrimSpace(string(f[name])) }

func (f files) record() (r record) {
	_ = json.Unmarshal(f[recordFile], &r) // a damaged record must not keep the job from being cancelled
	return r
}

func (f files) isEnding() bool { return f[reasonFile] != nil || f[endingFile] != nil }

// report is what a node says of itself once it can be given its identity.
type report struct{ name, ip, devices, dir, home string }

func (f files) report(index int) (report, bool) {
	lines := strings.Split(f.text("node."+strconv.Itoa(index)), "\n")
	if len(lines) != 5 {
		return report{}, false
	}
	return report{lines[0], lines[1], lines[2], lines[3], lines[4]}, true
}

// state is an allocation's folder, and its job. The job is zero if Slurm knows of none.
type state struct {
	files
	job commands.Job
}

// look reads the state. The job is as it was no earlier than since, and the folder is newer than that.
func (al allocation) look(ctx context.Context, since time.Time) (s state, _ error) {
	jobs, err := al.jobs(ctx, since)
	if err != nil {
		return s, err
	}
	s.files, err = al.read(ctx)
	s.job = al.findJob(jobs, s.text(jobFile))
	return s, err
}

// findJob returns the job with an ID, or without one any job of the allocation's name that has not ended.
func (al allocation) findJob(jobs []commands.Job, id string) commands.Job {
	for _, job := range jobs {
		if job.Name == al.jobName() && (strconv.Itoa(job.ID) == id || id == "" && !job.HasEnded()) {
			return job
		}
	}
	return commands.Job{}
}

// nodes lists those that a live job has or waits for, and reports whether all are ready.
func (s state) nodes() (nodes []provider.Node, ready bool) {
	ready = true
	for index := range min(s.record().NumNodes, maxNodes) {
		node := provider.Node{Index: index, ID: fmt.Sprint("job ", s.job.ID), Instance: fmt.Sprint(s.job.ID, ".", index)}
		switch r, reported := s.report(index); {
		case reported:
			node.ID, node.IP, node.Devices = r.name, r.ip, strings.FieldsFunc(r.devices, func(c rune) bool { return c == ',' })
		case s.job.IsPending():
			node.Problem, ready = fmt.Sprintf("it waits in Slurm's queue (%s)", s.job.Reason), false
		default:
			node.Problem, ready = "it is starting", false
		}
		if s.job.State == "SUSPENDED" || s.job.State == "STOPPED" {
			node.Problem = "Slurm has suspended its job"
		} else if s.isEnding() && index == 0 {
			node.Warning = s.cause()
		}
		nodes = append(nodes, node)
	}
	return nodes, ready && len(nodes) > 0
}

// ending is nil unless the cluster has ended itself.
func (s state) ending() *wire.Ending {
	var ending wire.Ending
	if json.Unmarshal(s.files[endingFile], &ending) != nil {
		return nil
	}
	return &ending
}

// cause says why the allocation has ended, or is ending.
func (s state) cause() string {
	if ending := s.ending(); ending != nil {
		return ending.Reason
	}
	own := map[string]string{
		"time": "reached its time limit", "unclaimed": "gave its nodes back, as no client came for them", "signal": "was ended by Slurm",
		"agent": "ended with the agent of one of its nodes", "container": "could not start its container", "failure": "failed",
	}[s.text(reasonFile)]
	fate := s.job.Fate()
	if s.text(reasonFile) == "time" { // aloft itself may have cancelled it since
		fate = own
	}
	return "Slurm's job " + strings.TrimSpace(s.text(jobFile)+" "+cmp.Or(fate, own, "has ended"))
}

// lastOutput is the end of what the batch job has printed, on one line.
func (s state) lastOutput() string {
	const most = 5
	lines := strings.FieldsFunc(s.text(outputFile), func(c rune) bool { return c == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, `" level=warning msg=`) }) // Podman's chatter
	return strings.Join(lines[max(0, len(lines)-most):], "; ")
}

// confirm returns an error unless the login still leads to the cluster and the user that the allocation was made with.
// Without it, a change to ~/.slurm/config would make a running cluster look gone.
func (al allocation) confirm(ctx context.Context) error {
	want := al.ref.Scope + " on " + al.SlurmName
	if _, seen := al.identities.Load(want); seen {
		return nil
	}
	found, err := al.Run(ctx, `config=$(scontrol show config) && echo "$(id -un) on $(echo "$config" | sed -n 's/^ClusterName *= *//p')"`, nil)
	if err != nil {
		return err
	} else if found = strings.TrimSpace(found); found != want {
		return fmt.Errorf("%s was launched as %s, but `Host %s` in ~/.slurm/config now leads to %s; change it back",
			al.ref.Name, want, al.ref.Region, found)
	}
	al.identities.Store(want, nil)
	return nil
}
