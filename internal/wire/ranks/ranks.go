// Package ranks writes out what the ranks of a job are doing. Like ranks share an entry, and the rarest come first.
package ranks

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aloft-run/aloft/internal/wire"
)

const (
	mostGroups  = 12
	mostMembers = 8
	longestLine = 200
)

func withoutDigits(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsDigit), "")
}

// group is the members that have one key. It shows the text of the first.
type group struct {
	key, text string
	members   []string
}

type section []*group

func (s *section) add(member, key, text string) {
	if text == "" {
		return
	}
	for _, g := range *s {
		if g.key == key {
			g.members = append(g.members, member)
			return
		}
	}
	*s = append(*s, &group{key, text, []string{member}})
}

func (s section) write(out *strings.Builder, title string) {
	if len(s) == 0 {
		return
	}
	slices.SortStableFunc(s, func(a, b *group) int { return len(a.members) - len(b.members) })
	out.WriteString(title + "\n")
	for i, g := range s {
		if i == mostGroups && len(s) > mostGroups+1 {
			fmt.Fprintf(out, "  ... and %d more kinds, before the commonest:\n", len(s)-1-mostGroups)
		}
		if i >= mostGroups && i < len(s)-1 {
			continue
		}
		who := strings.Join(g.members[:min(len(g.members), mostMembers)], ", ")
		if more := len(g.members) - mostMembers; more > 0 {
			who += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintf(out, "  %dx %s:\n", len(g.members), who)
		for line := range strings.Lines(g.text) {
			fmt.Fprintf(out, "    %.*s\n", longestLine, strings.TrimSuffix(line, "\n"))
		}
	}
}

// Describe returns lines of text.
func Describe(reports []wire.RankReport) string {
	var problems, stacks, processes, gpus, lines section
	for _, r := range reports {
		node := wire.NodeName(r.Node)
		problem := cmp.Or(r.Problem, r.GPUProblem)
		if r.Problem == "" && r.Finding != nil {
			problem = r.Finding.Text
		}
		problems.add(node, problem, problem)

		var commands section
		for _, p := range r.Processes {
			who, stack := fmt.Sprintf("%s pid %d", node, p.PID), cmp.Or(p.Stacks, p.NoStacks)
			if p.Rank != "" {
				who = "rank " + p.Rank + " (" + who + ")"
			}
			stacks.add(who, stack, stack)
			command := "[" + p.State + "] " + strings.Join(strings.Fields(p.Command), " ")
			commands.add(strconv.Itoa(p.PID), command, command)
		}
		var listed, key string
		for _, c := range commands {
			pids := c.members[0]
			if len(c.members) > 1 {
				pids += fmt.Sprintf(" and %d more", len(c.members)-1)
			}
			// Process IDs and a command's own rank differ between like nodes.
			listed, key = listed+pids+" "+c.text+"\n", key+withoutDigits(c.text)+strconv.Itoa(len(c.members))
		}
		if !r.Running && r.Problem == "" {
			listed, key = "its script has ended\n"+listed, "ended"+key
		}
		processes.add(node, key, listed)

		for _, g := range r.GPUs {
			key, text := describeGPU(g)
			gpus.add(fmt.Sprintf("%s/%d", node, g.Index), key, text)
		}
		last := strings.Join(r.LastLines, "\n")
		lines.add(node, last, last)
	}
	var out strings.Builder
	problems.write(&out, "Problems")
	stacks.write(&out, "Python stacks, innermost call first")
	gpus.write(&out, "GPUs, with the figures of the first of each kind")
	processes.write(&out, "Processes, as on the first of each kind")
	lines.write(&out, "Last lines")
	return out.String()
}

// describeGPU gives the same key to GPUs whose use and power are in the same quarter.
func describeGPU(g wire.GPUState) (key, text string) {
	figure := func(value wire.Gauge) string {
		if !value.Known() {
			return "?"
		}
		return strconv.Itoa(int(value))
	}
	text = fmt.Sprintf("use %s%%, %s of %s W, %s of %s MiB, %s°C",
		figure(g.Use), figure(g.Watts), figure(g.PowerLimit), figure(g.MemoryMiB), figure(g.MemoryTotalMiB), figure(g.Celsius))
	var wrong string
	if g.UncorrectedErrors > 0 {
		wrong = ", " + figure(g.UncorrectedErrors) + " uncorrected errors"
	}
	if g.Fault != "" {
		wrong += "; " + g.Fault
	}
	return figure(g.Use/25.1) + figure(4*g.Watts/g.PowerLimit) + wrong, text + wrong
}
