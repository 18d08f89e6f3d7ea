package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/task"
)

// loadedTask is a task with its flags applied.
type loadedTask struct {
	*task.Task
	// yaml is the task for display, with secrets masked.
	yaml   string
	source task.Secret
}

// loadTask is loadOneTask for a command that makes or uses a plain cluster.
func (a *app) loadTask(cmd *cobra.Command, entrypoint []string, f *taskFlags) (loadedTask, error) {
	loaded, err := a.loadOneTask(cmd, entrypoint, f)
	if err != nil {
		return loaded, err
	}
	for _, setting := range loaded.NotForClusters() {
		a.notes().Warnf("%s ignores %s, which is for managed jobs and services.", cmd.Name(), setting)
	}
	return loaded, nil
}

// loadOneTask reads a task from a file or a command, and prints what is worth noting about it.
func (a *app) loadOneTask(cmd *cobra.Command, entrypoint []string, f *taskFlags) (loadedTask, error) {
	overrides, err := a.overrides(cmd, f)
	if err != nil {
		return loadedTask{}, err
	}
	if cmd.Name() == "exec" {
		overrides.Fields = a.withoutSizing(overrides.Fields)
	}
	file, err := a.parseEntrypoint(entrypoint, a.session.TaskOptions(overrides))
	if err != nil {
		return loadedTask{}, asUsageError(err)
	}
	if len(file.Tasks) > 1 || file.Group != nil {
		return loadedTask{}, fmt.Errorf(
			"%s is a pipeline or a job group, and %s runs a single task; use `aloft jobs launch`, or put each task in a file of its own",
			strings.Join(entrypoint, " "), cmd.Name())
	}
	a.printRemarks(file)
	a.hideSecrets(file)
	if err := a.session.AddCredentials(cmd.Context(), file); err != nil {
		return loadedTask{}, err
	}
	only := file.Tasks[0]
	only.Name = file.TaskName(0)
	return loadedTask{Task: only.Task, yaml: only.YAML, source: only.Source}, nil
}

// withoutSizing drops the flags that shape a cluster, which exec cannot change.
func (a *app) withoutSizing(fields []task.Field) []task.Field {
	var ignored []string
	fields = slices.DeleteFunc(fields, func(field task.Field) bool {
		sizing := slices.Contains([]string{"cpus", "memory", "disk_size", "disk_tier", "local_disk", "ports"}, field.Key)
		if sizing {
			ignored = append(ignored, field.Flag)
		}
		return sizing
	})
	if len(ignored) > 0 {
		a.notes().Warnf("exec ignores %s, as it cannot change the cluster.", strings.Join(ignored, ", "))
	}
	return fields
}

func (a *app) printRemarks(file *task.File) {
	asides := a.notes()
	for _, warning := range file.Warnings {
		asides.Warnf("%s", warning)
	}
	for _, note := range file.Notes {
		asides.Notef("%s", note)
	}
}

// parseEntrypoint decides whether the arguments are a task file or a command.
// Whatever looks meant as a task file is never run as a command.
func (a *app) parseEntrypoint(words []string, options task.Options) (*task.File, error) {
	text := strings.Join(words, " ")
	oneWord := len(strings.Fields(text)) == 1
	path := a.vars.ExpandHome(text)
	info, err := os.Stat(path)
	switch exists := err == nil; {
	case hasYAMLName(text) && (oneWord || exists):
		return a.parseTaskFile(text, options)
	case oneWord && strings.HasPrefix(text, "recipes:"):
		return nil, fmt.Errorf("%s is a recipe, which needs a SkyPilot API server; save it as a file and pass that", text)
	case len(words) > 1 && hasYAMLName(words[0]) && strings.Contains(words[0], ".") && !strings.ContainsAny(words[0], " ="):
		return nil, usagef("%s is a task file, so nothing can follow it but flags; found %d more arguments", words[0], len(words)-1)
	case exists && !info.IsDir():
		data, err := yamlfile.ReadFile(path)
		if err != nil || !isTaskFile(data, info.Mode()) {
			break
		}
		if interpreter, ok := interpreters[filepath.Ext(text)]; ok {
			return nil, usagef("%s is a program, not a task file; to run it, pass `--workdir . -- %s %[1]s`", text, interpreter)
		}
		return task.Parse(text, data, options)
	}
	if !utf8.ValidString(text) {
		return nil, usagef("the command is not valid UTF-8; write such bytes with printf, or put them in a file")
	}
	a.noteFlagInCommand(words)
	return task.ParseCommand(text, options)
}

// interpreters has the command that runs a program, by the ending of its name.
var interpreters = map[string]string{".py": "python", ".sh": "bash"}

func hasYAMLName(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, "yaml") || strings.HasSuffix(name, ".yml")
}

// isTaskFile tells a task from a program, for a file whose name does not.
func isTaskFile(data []byte, mode fs.FileMode) bool {
	if !mode.IsRegular() {
		return true
	}
	var report yamlfile.Report
	switch documents := report.Parse("", data); {
	case bytes.HasPrefix(data, []byte("#!")):
		return false
	case len(documents) > 0:
		return !documents[0].Is(yamlfile.Scalar)
	}
	return mode.Perm()&0o111 == 0
}

func (a *app) parseTaskFile(name string, options task.Options) (*task.File, error) {
	data, err := yamlfile.ReadFile(a.vars.ExpandHome(name))
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.Contains(name, "://"):
		return nil, fmt.Errorf("%s is a URL; download the task file and pass its path", mask.URL(name))
	case errors.Is(err, fs.ErrNotExist):
		neighbours, _ := filepath.Glob(filepath.Join(filepath.Dir(name), "*.y*ml")) // a folder that is no valid pattern gets no advice
		return nil, fmt.Errorf("the task file %s does not exist%s", name, cmp.Or(didYouMean(name, neighbours), session.RelativeHint(name)))
	case err != nil:
		return nil, fmt.Errorf("reading the task file: %w", err)
	}
	return task.Parse(name, data, options)
}

// asUsageError makes faults a usage error if the command line has any of them.
func asUsageError(err error) error {
	problems, _ := errors.AsType[yamlfile.Problems](err)
	if slices.ContainsFunc(problems, func(p yamlfile.Problem) bool { return p.Pos.IsFlag() }) {
		return usageError{err}
	}
	return err
}

// loadConfig merges the config files, the given layers and --config, in that order.
func (a *app) loadConfig(layers ...config.Layer) (*config.Config, error) {
	settings, err := a.session.LoadConfig(config.Sources{Layers: layers, Flags: a.configFlags, Workspace: a.workspace})
	return settings, asUsageError(err)
}
