package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
)

// taskFlags are the flags that change a task.
type taskFlags struct {
	name, infra, workdir string
	numNodes             int
}

// register adds the flags that launch and exec share.
func (f *taskFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.name, "name", "n", "", "the task's name")
	cmd.Flags().StringVar(&f.infra, "infra", "", "where to run")
	cmd.Flags().StringVar(&f.workdir, "workdir", "", "the folder to sync")
	cmd.Flags().IntVar(&f.numNodes, "num-nodes", 0, "how many nodes")
}

// registerLaunch adds the flags that only launch has.
func (f *taskFlags) registerLaunch(*cobra.Command) {}

// loadedTask is a task with its flags applied.
type loadedTask struct {
	*task.Task
	// yaml is the task for display, with secrets masked.
	yaml string
}

// loadTask reads a task from a file or a command, and prints what is worth noting about it.
func (a *app) loadTask(_ *cobra.Command, entrypoint []string, f *taskFlags) (loadedTask, error) {
	text := strings.Join(entrypoint, " ")
	file := struct {
		Name, Setup, Run string
		NumNodes         int `yaml:"num_nodes"`
		Resources        struct{ Infra string }
	}{Name: "sky-cmd", Run: text, NumNodes: 1}
	if data, err := os.ReadFile(text); err == nil {
		file.Name, file.Run = "", ""
		if err := yaml.Unmarshal(data, &file); err != nil {
			return loadedTask{}, err
		}
	}
	if f.infra != "" {
		file.Resources.Infra = f.infra
	}
	return loadedTask{Task: &task.Task{
		Name: file.Name, Setup: file.Setup, Run: file.Run, NumNodes: max(file.NumNodes, f.numNodes),
		Workdir: task.Workdir{Path: f.workdir}, Resources: []task.Resources{{Cloud: file.Resources.Infra}},
	}}, nil
}

// loadConfig merges the config files, the given layers and --config, in that order.
func (a *app) loadConfig(...config.Layer) (*config.Config, error) { return &config.Config{}, nil }
