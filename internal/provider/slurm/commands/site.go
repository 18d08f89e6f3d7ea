// Package commands is what aloft asks of Slurm's commands, and how it reads their answers.
// It uses only flags and fields that every version from 20.11 on has.
package commands

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// SurveyScript describes a cluster, for ParseSite. Only with --details does scontrol say which GPUs are in use.
const SurveyScript = `scontrol show config && scontrol --all --oneliner show partition &&
  scontrol --all --details --oneliner show node || exit
echo "Groups=$(id -Gn 2>/dev/null | tr ' ' ,) User=$(id -un) Arch=$(uname -m)"
if scontrol show federation 2>/dev/null | grep -q '^Federation:'; then echo Federated=YES; fi
if srun --help 2>/dev/null | grep -qF '[pyxis]'; then echo Runtime=pyxis; fi
for runtime in apptainer singularity podman; do if command -v $runtime >/dev/null; then echo Runtime=$runtime; fi; done`

// Site is a cluster as one user finds it.
type Site struct {
	// Name is Slurm's own for the cluster.
	Name, Version string
	// Federated means that Slurm offers each job to other clusters too, unless the job names this one.
	Federated bool
	// User and Arch are those of the login.
	User, Arch string
	// Runtimes are the container runtimes of the login host, best first.
	Runtimes []string
	// Partitions has the default first, and then the rest by name.
	Partitions []Partition
	Nodes      []Node
}

// Partition is a queue and its nodes. A limit of 0 is none.
type Partition struct {
	Name, State     string
	Default, Hidden bool
	// Closed means that the user is not among those who may submit to it.
	Closed               bool
	CountsMemory         bool
	MaxTime, DefaultTime time.Duration
	MinNodes, MaxNodes   int
	// These three are for each node, or each CPU.
	MaxCPUs, MaxMemoryMB, MaxMemoryPerCPU int
}

// Node is a compute node. CPUs and MemoryMB are what jobs can have of it.
type Node struct {
	Name, Arch     string
	State          string
	Partitions     []string
	CPUs, MemoryMB int
	GPUs           []GPUs
}

// GPUs is a node's GPUs of one type. The type is empty if the site has given none.
type GPUs struct {
	Type        string
	Total, Used int
}

var (
	setting = regexp.MustCompile(`(?m)^(ClusterName|SLURM_VERSION|SelectTypeParameters) *= *(\S+)`)
	// affinity is the sockets or indexes that follow a count. They may hold commas.
	affinity = regexp.MustCompile(`\([A-Z]+:[^)]*\)`)
	gpuGRES  = regexp.MustCompile(`^gpu(?::([^:]+?))??(?::no_consume)?:(\d+)$`)
)

// fields is a line of KEY=VALUE. Free text such as a node's Reason comes last, so the first value of a key is kept.
type fields map[string]string

func parseFields(line string) fields {
	f := fields{}
	for word := range strings.FieldsSeq(line) {
		if key, value, ok := strings.Cut(word, "="); ok && f[key] == "" {
			f[key] = value
		}
	}
	return f
}

// number reads UNLIMITED, N/A and what is missing as 0.
func (f fields) number(key string) int {
	n, _ := strconv.Atoi(f[key])
	return n
}

func (f fields) list(key string) []string { return strings.Split(f[key], ",") }

// ParseSite reads the output of SurveyScript.
func ParseSite(output string) (*Site, error) {
	settings := fields{}
	for _, found := range setting.FindAllStringSubmatch(output, -1) {
		settings[found[1]] = found[2]
	}
	site := &Site{Name: settings["ClusterName"], Version: settings["SLURM_VERSION"]}
	var partitions []fields
	var groups []string
	for line := range strings.Lines(output) {
		switch key, _, _ := strings.Cut(line, "="); key {
		case "PartitionName":
			partitions = append(partitions, parseFields(line))
		case "NodeName":
			site.Nodes = append(site.Nodes, parseNode(parseFields(line)))
		case "Groups":
			f := parseFields(line)
			groups, site.User, site.Arch = f.list("Groups"), f["User"], f["Arch"]
		case "Federated":
			site.Federated = true
		case "Runtime":
			site.Runtimes = append(site.Runtimes, parseFields(line)[key])
		}
	}
	if site.Name == "" || site.User == "" {
		return nil, errors.New("`scontrol show config` does not name the cluster, or `id -un` the user")
	}
	if site.Version < "20.11" {
		return nil, fmt.Errorf("it runs Slurm %s, and aloft needs 20.11 or later, whose steps can share a node", site.Version)
	}
	for _, f := range partitions {
		site.Partitions = append(site.Partitions, parsePartition(f, groups, settings["SelectTypeParameters"]))
	}
	slices.SortFunc(site.Partitions, func(a, b Partition) int {
		if a.Default == b.Default {
			return strings.Compare(a.Name, b.Name)
		} else if a.Default {
			return -1
		}
		return 1
	})
	return site, nil
}

func parsePartition(f fields, groups []string, selectParameters string) Partition {
	if own := f["SelectTypeParameters"]; own != "" && own != "NONE" {
		selectParameters = own
	}
	admits := func(group string) bool { return group == "ALL" || slices.Contains(groups, group) }
	maxTime, _ := ParseTime(f["MaxTime"]) // NONE is no limit too
	defaultTime, _ := ParseTime(f["DefaultTime"])
	return Partition{
		Name: f["PartitionName"], State: f["State"], Default: f["Default"] == "YES", Hidden: f["Hidden"] == "YES",
		Closed:       f["RootOnly"] == "YES" || !slices.ContainsFunc(f.list("AllowGroups"), admits),
		CountsMemory: strings.Contains(strings.ToUpper(selectParameters), "MEMORY"),
		MaxTime:      maxTime, DefaultTime: defaultTime, MinNodes: f.number("MinNodes"), MaxNodes: f.number("MaxNodes"),
		MaxCPUs: f.number("MaxCPUsPerNode"), MaxMemoryMB: f.number("MaxMemPerNode"), MaxMemoryPerCPU: f.number("MaxMemPerCPU"),
	}
}

func parseNode(f fields) Node {
	node := Node{
		Name: f["NodeName"], Arch: f["Arch"], State: f["State"], Partitions: f.list("Partitions"),
		CPUs: cmp.Or(f.number("CPUEfctv"), f.number("CPUTot")), MemoryMB: f.number("RealMemory") - f.number("MemSpecLimit"),
		GPUs: parseGPUs(f["Gres"]),
	}
	for _, used := range parseGPUs(f["GresUsed"]) {
		// A site may count its jobs' GPUs without their types.
		for i := range node.GPUs {
			if has := &node.GPUs[i]; has.Type == used.Type || used.Type == "" {
				taken := min(used.Total, has.Total-has.Used)
				has.Used, used.Total = has.Used+taken, used.Total-taken
			}
		}
	}
	return node
}

// parseGPUs reads a list such as gpu:h100:8(S:0-1),shard:32.
func parseGPUs(gres string) (all []GPUs) {
	for entry := range strings.SplitSeq(affinity.ReplaceAllString(gres, ""), ",") {
		found := gpuGRES.FindStringSubmatch(entry)
		if found == nil {
			continue
		}
		count, _ := strconv.Atoi(found[2]) // the pattern has checked it
		kind := strings.TrimPrefix(found[1], "(null)")
		if i := slices.IndexFunc(all, func(g GPUs) bool { return g.Type == kind }); i >= 0 {
			all[i].Total += count
		} else if count > 0 {
			all = append(all, GPUs{Type: kind, Total: count})
		}
	}
	return all
}

func (n Node) hasState(words ...string) bool {
	isAmong := func(state string) bool { return slices.Contains(words, strings.TrimRight(state, "*~#%$@")) }
	return slices.ContainsFunc(strings.Split(n.State, "+"), isAmong)
}

// IsPoweredDown reports whether the node is off until a job asks for it.
func (n Node) IsPoweredDown() bool {
	return n.hasState("POWERED_DOWN", "POWER") || strings.Contains(n.State, "~")
}

// IsUnavailable reports whether the node takes no ordinary job now.
func (n Node) IsUnavailable() bool {
	return strings.Contains(n.State, "*") ||
		n.hasState("DOWN", "DRAIN", "FAIL", "FUTURE", "INVALID_REG", "MAINT", "MAINTENANCE", "NOT_RESPONDING", "RESERVED", "UNKNOWN")
}
