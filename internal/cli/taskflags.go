package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/task"
)

// taskFlags are the flags that change a task.
type taskFlags struct {
	task.Overrides
	envFile, secretFile string
	ports               []string
	useSpot             bool
	idleMinutes         int
	priority            string
}

// fieldFlag is a flag that replaces one key of the task.
type fieldFlag struct{ name, short, key, usage string }

func fieldFlags() []fieldFlag {
	return []fieldFlag{
		{"infra", "", "infra", "`WHERE` to run: local, k8s, k8s/CONTEXT, CLOUD/REGION/ZONE"},
		{"cloud", "", "cloud", ""},
		{"region", "", "region", ""},
		{"zone", "", "zone", ""},
		{"num-nodes", "", "num_nodes", "the `NUMBER` of nodes"},
		{"cpus", "", "cpus", "the `NUMBER` of vCPUs on each node: 4, or 4+ for at least 4"},
		{"memory", "", "memory", "the `GB` of memory on each node: 16, or 16+ for at least 16"},
		{"gpus", "", "accelerators", "the accelerators on each node, as `NAME[:COUNT]`"},
		{"instance-type", "t", "instance_type", "the cloud's instance `TYPE`"},
		{"disk-size", "", "disk_size", "the size of the boot disk in `GB`"},
		{"disk-tier", "", "disk_tier", "the boot disk's `TIER`: low, medium, high, ultra or best"},
		{"network-tier", "", "network_tier", "the network's `TIER`: standard or best"},
		{"local-disk", "", "local_disk", "instance storage, as `[nvme:|ssd:]GB[+]`"},
		{"image-id", "", "image_id", "the `IMAGE`: docker:NAME, or a cloud's machine image"},
	}
}

// register adds the flags that launch and exec share.
func (f *taskFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	if flags.ShorthandLookup("n") == nil { // or it names something else
		flags.StringVarP(&f.Name, "name", "n", "", "the task's `NAME`")
	}
	flags.StringVar(&f.Workdir, "workdir", "", "the `FOLDER` to sync to ~/sky_workdir")
	flags.StringVar(&f.GitURL, "git-url", "", "the `URL` of a git repository to use as the workdir")
	flags.StringVar(&f.GitRef, "git-ref", "", "the branch, tag or commit (`REF`) of the git workdir")
	for _, field := range fieldFlags() {
		flags.StringP(field.name, field.short, "", field.usage)
	}
	for _, older := range []string{"cloud", "region", "zone"} {
		flags.Lookup(older).Hidden = true
	}
	toggleFlag(cmd, &f.useSpot, "use-spot", "", false, "use spot capacity")
	flags.StringArrayVar(&f.ports, "ports", nil, "`PORTS` to open, such as 8080 or 8000-8010 (repeatable)")
	flags.StringArrayVar(&f.Envs, "env", nil, "a variable, as `NAME[=VALUE]`; with no value, yours is used (repeatable)")
	flags.StringArrayVar(&f.Secrets, "secret", nil, "a variable that is never shown, as `NAME[=VALUE]` (repeatable)")
	flags.StringVar(&f.envFile, "env-file", "", "a dotenv `FILE` of variables")
	flags.StringVar(&f.secretFile, "secret-file", "", "a dotenv `FILE` of secrets")
	_ = cmd.MarkFlagDirname("workdir")
}

// registerLaunch adds the flags that only launch has.
func (f *taskFlags) registerLaunch(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVarP(&f.idleMinutes, "idle-minutes-to-autostop", "i",
		0, "stop, or with --down remove, the cluster after this many idle `MINUTES`")
	flags.BoolVar(&f.Down, "down", false, "remove the cluster once it is idle")
	choiceFlag(cmd, &f.WaitFor, "wait-for", "", "what keeps the cluster busy (default jobs_and_ssh)", task.WaitForValues()...)
	flags.StringVar(&f.priority, "priority", "", "the priority `CLASS` on Kubernetes, or none")
}

// overrides returns what the flags say, with the files that they name read.
func (a *app) overrides(cmd *cobra.Command, f *taskFlags) (task.Overrides, error) {
	o, flags := f.Overrides, cmd.Flags()
	o.Environment, o.Fields = a.vars, f.fields(cmd)
	if flags.Changed("idle-minutes-to-autostop") {
		o.IdleMinutes = &f.idleMinutes
	}
	if o.Workdir != "" && o.GitURL != "" {
		return o, usagef("--workdir and --git-url each name the workdir; pass one of them")
	}
	if flags.Changed("infra") && slices.ContainsFunc([]string{"cloud", "region", "zone"}, flags.Changed) {
		return o, usagef("--infra cannot be combined with --cloud, --region or --zone; write --infra CLOUD/REGION/ZONE")
	}
	var err error
	if o.EnvFile, err = a.readDotenv("--env-file", f.envFile); err != nil {
		return o, err
	}
	o.SecretFile, err = a.readDotenv("--secret-file", f.secretFile)
	return o, err
}

func (f *taskFlags) fields(cmd *cobra.Command) []task.Field {
	var fields []task.Field
	add := func(name, key, value string) {
		if cmd.Flags().Changed(name) {
			fields = append(fields, task.Field{Flag: "--" + name, Key: key, Value: value})
		}
	}
	for _, field := range fieldFlags() {
		add(field.name, field.key, cmd.Flags().Lookup(field.name).Value.String())
	}
	add("use-spot", "use_spot", strconv.FormatBool(f.useSpot))
	add("ports", "ports", strings.Join(f.ports, ","))
	if _, isNumber := yamlfile.ParseNumber(f.priority); isNumber {
		add("priority", "priority", f.priority)
	} else {
		add("priority", "priority_class", f.priority)
	}
	return fields
}

func (a *app) readDotenv(flag, path string) (*task.Dotenv, error) {
	if path == "" {
		return nil, nil
	}
	data, err := yamlfile.ReadFile(a.vars.ExpandHome(path))
	if err != nil {
		return nil, usageError{fmt.Errorf("%s: %w", flag, err)}
	}
	return &task.Dotenv{Name: path, Data: data}, nil
}
