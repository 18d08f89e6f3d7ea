package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

func (a *app) validateCommand() *cobra.Command {
	var flags taskFlags
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a task file offline, and show what it says",
		Example: fmt.Sprintf(`  %[1]s validate task.yaml
  %[1]s validate task.yaml --env MODEL=small --secret HF_TOKEN -o json`, a.program),
		Args: cobra.MatchAll(needArgs("FILE"), cobra.MaximumNArgs(1)),
	}
	wantsJSON := outputFlag(cmd)
	flags.register(cmd)
	flags.registerLaunch(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		overrides, err := a.overrides(cmd, &flags)
		if err != nil {
			return err
		}
		options := a.session.TaskOptions(overrides)
		options.Inspect = true
		file, err := a.parseTaskFile(args[0], options)
		if err != nil {
			return asUsageError(err)
		}
		if _, err := a.loadConfig(); err != nil {
			return err
		}
		a.printRemarks(file)
		if wantsJSON() {
			return printJSON(a.out, fileJSON(file))
		}
		a.printTaskFile(args[0], file)
		return nil
	}
	return cmd
}

func (a *app) printTaskFile(name string, file *task.File) {
	kind := "task"
	if file.Group != nil {
		kind = "job group of " + ui.Count(len(file.Tasks), "task")
	} else if len(file.Tasks) > 1 {
		kind = "pipeline of " + ui.Count(len(file.Tasks), "task")
	}
	a.out.Printf("%s%s is a valid %s.\n", a.out.Styled(ui.Green, "✓ "), ui.Printable(name), kind)
	for i, document := range file.Tasks {
		a.out.Printf("\n")
		for _, row := range describeTask(file.TaskName(i), document.Task) {
			for j, line := range row.lines {
				if j > 0 {
					row.label = ""
				}
				line = strings.ReplaceAll(ui.Printable(line), "\n", `\n`)
				a.out.Printf("  %s%s\n", a.out.Styled(ui.Bold, fmt.Sprintf("%-14s", row.label)), ui.Shorten(line, 160))
			}
		}
	}
}

// described is a part of a task in words.
type described struct {
	label string
	lines []string
}

func describeTask(name string, t *task.Task) []described {
	var rows []described
	add := func(label string, lines ...string) {
		if len(lines) > 0 && lines[0] != "" {
			rows = append(rows, described{label, lines})
		}
	}
	add("Name", name)
	add("Nodes", strconv.Itoa(t.NumNodes))
	candidates := describeEach(t.Resources, describeCandidate)
	switch {
	case len(candidates) == 1:
		add("Resources", candidates...)
	case t.Ordered:
		add("First of", candidates...)
	default:
		add("Cheapest of", candidates...)
	}
	add("Workdir", strings.TrimSuffix(t.Workdir.Path+t.Workdir.URL+" at "+t.Workdir.Ref, " at "))
	add("Mounts", describeEach(t.FileMounts, describeMount)...)
	add("Volumes", describeEach(t.Volumes, func(v task.Volume) string {
		return v.Path + " ← " + cmp.Or(v.Name, fmt.Sprintf("a new volume of %d GB", v.Ephemeral.SizeGB))
	})...)
	add("Variables", describeEach(slices.Sorted(maps.Keys(t.Envs)), func(name string) string { return name + "=" + t.Envs[name] })...)
	stored := describeEach(t.SecretReferences, func(r task.SecretReference) string { return r.Name + " (stored)" })
	add("Secrets", strings.Join(append(slices.Sorted(maps.Keys(t.Secrets)), stored...), ", "))
	add("Credentials", strings.Join(t.Credentials, ", "))
	add("Setup", describeScript(t.Setup))
	add("Run", describeScript(t.Run))
	add("Callback", describeScript(t.EventCallback))
	add("Artifacts", t.Artifacts...)
	if t.KeepFailed > 0 {
		add("Keep failed", ui.Duration(t.KeepFailed))
	}
	add("Notify", describeEach(t.Notify, func(w task.Webhook) string { return w.Format + " on " + strings.Join(w.States, ", ") })...)
	if t.Preemptible {
		add("Preemptible", "yes")
	}
	if t.BurstAfter != nil {
		add("Burst after", ui.Duration(*t.BurstAfter))
	}
	if d := t.Deadline; d != nil && d.At.IsZero() {
		add("Deadline", ui.Duration(d.Within)+" after it is submitted")
	} else if d != nil {
		add("Deadline", d.At.Format(dueLayout))
	}
	if t.Duration > 0 {
		add("Duration", ui.Duration(t.Duration))
	}
	if t.Budget > 0 {
		add("Budget", fmt.Sprintf("$%.2f", t.Budget))
	}
	if t.MaxDuration > 0 {
		add("Time limit", ui.Duration(t.MaxDuration))
	}
	add("Schedule", describeSchedule(t.Schedule, time.Now()))
	add("When idle", describeIdle(t.Autostop))
	add("Hooks", describeEach(t.Hooks, func(h task.Hook) string {
		return "on " + strings.Join(h.Events, ", ") + ": " + describeScript(h.Run)
	})...)
	if r := t.JobRecovery; r != nil {
		add("Recovery", r.Strategy+", "+ui.Count(r.MaxRestartsOnErrors, "restart")+" on errors")
		if r.HangTimeout > 0 {
			add("Hang timeout", ui.Duration(r.HangTimeout))
		}
	}
	if s := t.Service; s != nil {
		add("Service", describeRange(s.Replicas.Min, s.Replicas.Max, "replica")+", ready when "+s.Probe.Path+" answers")
	}
	if t.Pool != nil {
		add("Pool", describeRange(t.Pool.Min, t.Pool.Max, "worker"))
	}
	add("Config", t.Config.Keys...)
	return rows
}

func describeEach[T any](items []T, describe func(T) string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = describe(item)
	}
	return lines
}

func describeCandidate(r task.Resources) string {
	place := strings.TrimRight(cmp.Or(r.Cloud, "*")+"/"+cmp.Or(r.Region, "*")+"/"+r.Zone, "/*")
	parts := []string{cmp.Or(place, "any infrastructure")}
	add := func(applies bool, format string, value any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(r.InstanceType != "", "%s", r.InstanceType)
	add(r.Accelerator.Count > 0, "%s", r.Accelerator)
	add(r.AcceleratorByMemory.Count > 0, "any GPU of %s", r.AcceleratorByMemory)
	add(r.CPUs.Value > 0, "cpus %s", r.CPUs)
	add(r.MemoryGB.Value > 0 && !r.MemoryGB.PerCPU, "memory %s GB", r.MemoryGB)
	add(r.MemoryGB.PerCPU, "memory %v+ GB per CPU", r.MemoryGB.Value)
	add(r.Spot(), "%s", "spot")
	add(r.DiskGB > 0, "disk %d GB", r.DiskGB)
	add(r.DiskTier != "", "disk tier %s", r.DiskTier)
	add(r.EphemeralStorageGB > 0, "ephemeral storage %d GB", r.EphemeralStorageGB)
	add(r.LocalDisk.Mode != "", "local disk %s GB", r.LocalDisk.Mode+" "+r.LocalDisk.SizeGB.String())
	add(len(r.Disks) > 0, "%s", ui.Count(len(r.Disks), "attached disk"))
	add(r.NetworkTier != "", "network tier %s", r.NetworkTier)
	add(len(r.Ports) > 0, "ports %s", strings.Join(describeEach(r.Ports, task.PortRange.String), " "))
	add(r.Image.Container != "", "container %s", r.Image.Container)
	add(len(r.Image.Machine) > 0, "machine image %s", strings.Join(slices.Sorted(maps.Values(r.Image.Machine)), " or "))
	add(r.MaxHourlyCost > 0, "up to $%v an hour", r.MaxHourlyCost)
	add(len(r.Labels) > 0, "%s", ui.Count(len(r.Labels), "label"))
	add(r.Priority != 0, "priority %d", r.Priority)
	add(r.PriorityClass != "", "priority %s", r.PriorityClass)
	return strings.Join(parts, ", ")
}

func describeMount(m task.FileMount) string {
	if b := m.Bucket; b != nil {
		return fmt.Sprintf("%s ← %s (%s)", m.Destination, cmp.Or(b.URI, "the bucket "+b.Name), b.Mode)
	}
	return m.Destination + " ← " + m.Source
}

func describeScript(script string) string {
	first, rest, more := strings.Cut(strings.TrimSpace(script), "\n")
	if !more {
		return first
	}
	return fmt.Sprintf("%s  (and %s)", ui.Shorten(first, 80), ui.Count(strings.Count(rest, "\n")+1, "more line"))
}

func describeIdle(autostop *task.Autostop) string {
	switch {
	case autostop == nil:
		return ""
	case autostop.Off:
		return "stay up"
	case autostop.Down:
		return "remove after " + ui.Count(autostop.IdleMinutes, "minute")
	}
	return "stop after " + ui.Count(autostop.IdleMinutes, "minute")
}

func describeRange(low, high int, noun string) string {
	if low == high {
		return ui.Count(low, noun)
	}
	return fmt.Sprintf("%d to %s", low, ui.Count(high, noun))
}
