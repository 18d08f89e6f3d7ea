package slurm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/provider/slurm/login"
)

// survey is a cluster, and the folder that its login host shares with its nodes.
type survey struct {
	*commands.Site
	account account
	// fileSystem is the kind that workdir is on, as stat names it. It is empty if there is no such folder yet.
	workdir, fileSystem string
}

// survey describes a cluster as the caller finds it, no earlier than since.
func (p *Provider) survey(ctx context.Context, cluster string, since time.Time) (survey, error) {
	a, err := p.callersAccount(cluster)
	if err != nil {
		return survey{}, err
	}
	workdir := p.settings().For(cluster).Workdir
	known, _ := a.surveys.LoadOrStore(workdir, newSpaced[survey]())
	s, err := known.(*spaced[survey]).get(ctx, since, func() (s survey, _ error) {
		script := "workdir=" + expanding(workdir) + `; printf '%s\n%s\n' "$workdir" "$(stat -f -c %T "$workdir" 2>/dev/null)"` + "\n"
		output, err := a.Run(ctx, script+commands.SurveyScript, nil)
		if err != nil {
			return s, err
		}
		s.workdir, output, _ = strings.Cut(output, "\n")
		s.fileSystem, output, _ = strings.Cut(output, "\n")
		if !path.IsAbs(s.workdir) {
			return s, fmt.Errorf("slurm.cluster_configs.%s.workdir is %q on the login host, and must be an absolute path", cluster, s.workdir)
		}
		if strings.Contains(s.workdir, `\`) {
			return s, fmt.Errorf("slurm.cluster_configs.%s.workdir has a backslash, which Slurm drops from a path; choose another folder", cluster)
		}
		s.workdir = path.Clean(s.workdir)
		s.Site, err = commands.ParseSite(output)
		return s, err
	})
	s.account = a
	return s, err
}

var variable = regexp.MustCompile(`^~(/|$)|\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})`)

// expanding quotes a path for a shell, all but a leading ~ and the variables. A variable that is not set fails the script.
func expanding(text string) string {
	var word strings.Builder
	done := 0
	for _, at := range variable.FindAllStringIndex(text, -1) {
		if at[0] > done {
			word.WriteString(shellquote.Word(text[done:at[0]]))
		}
		if found := text[at[0]:at[1]]; found[0] == '~' {
			word.WriteString(`"$HOME"` + found[1:])
		} else {
			word.WriteString(`"${` + strings.Trim(found, "${}") + `:?is not set on the cluster}"`)
		}
		done = at[1]
	}
	if done < len(text) {
		word.WriteString(shellquote.Word(text[done:]))
	}
	return word.String()
}

// identity is what a Place keeps, so that its cluster is still found after the config has changed.
type identity struct {
	// SlurmName is Slurm's own name for the cluster.
	SlurmName string `json:"cluster"`
	Workdir   string `json:"workdir"`
	// Sudo means that a server's login becomes the place's Scope.
	Sudo bool `json:"sudo,omitempty"`
}

// folder holds a folder for each allocation. Clusters may share their homes, so it has the cluster's name.
func (i identity) folder() string { return path.Join(i.Workdir, login.Folder, "clusters", i.SlurmName) }

func (s survey) identity() identity { return identity{s.Name, s.workdir, s.account.Person != ""} }

func (s survey) place(partition string) provider.Place {
	text, _ := json.Marshal(s.identity()) // plain structs always encode
	// A person can make the programs in their home say anything, so those do not choose whom a server becomes.
	user := cmp.Or(s.account.Person, s.User)
	return provider.Place{Provider: name, Region: s.account.Cluster, Zone: partition, Scope: user, Identity: string(text)}
}

func (s survey) nodesOf(partition string) []commands.Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n commands.Node) bool { return !slices.Contains(n.Partitions, partition) })
}

// Check implements provider.Provider.
func (p *Provider) Check(ctx context.Context) []provider.RegionCheck {
	clusters, err := p.chosen("")
	if err != nil {
		return []provider.RegionCheck{{Problem: err.Error()}}
	}
	return parallel.Map(clusters, func(cluster string) provider.RegionCheck {
		s, err := p.survey(ctx, cluster, time.Now())
		if err != nil {
			return provider.RegionCheck{Region: cluster, Problem: err.Error()}
		}
		return provider.RegionCheck{Region: cluster, Notes: s.describe(p.settings().For(cluster))}
	})
}

func (s survey) describe(settings ClusterSettings) []string {
	containers := "no container runtime"
	if runtime := s.runtime(settings); runtime != "" {
		containers = "containers by " + runtime
	}
	notes := []string{fmt.Sprintf("Slurm %s, as %s; %s", s.Version, s.User, containers)}
	for _, partition := range s.Partitions {
		if partition.Hidden || partition.Closed {
			continue
		}
		nodes, limit := s.nodesOf(partition.Name), "no time limit"
		if partition.MaxTime > 0 {
			limit = "at most " + commands.FormatTime(partition.MaxTime)
		}
		up := slices.DeleteFunc(slices.Clone(nodes), func(n commands.Node) bool { return n.IsUnavailable() || n.IsPoweredDown() })
		notes = append(notes, fmt.Sprintf("partition %s: %d of %d nodes up, %s", partition.Name, len(up), len(nodes), limit))
	}
	if slices.Contains([]string{"ext2/ext3", "xfs", "btrfs", "zfs", "tmpfs", "overlayfs"}, s.fileSystem) {
		notes = append(notes, fmt.Sprintf(
			"%s is on a disk of the login host (%s); unless the nodes mount it, set slurm.cluster_configs.%s.workdir",
			s.workdir, s.fileSystem, s.account.Cluster))
	}
	return notes
}

// runtime is empty if the cluster can run no container.
func (s survey) runtime(settings ClusterSettings) string {
	if settings.ContainerRuntime == "" && len(s.Runtimes) > 0 {
		return s.Runtimes[0]
	}
	return settings.ContainerRuntime
}
