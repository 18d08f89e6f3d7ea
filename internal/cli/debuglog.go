package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/task"
)

// startDebugLog has the command's calls logged on the error stream, if --debug or SKYPILOT_DEBUG asks for that.
func (a *app) startDebugLog(cmd *cobra.Command) {
	variable := a.vars["SKYPILOT_DEBUG"]
	wanted := variable == "1" || strings.EqualFold(variable, "true")
	if cmd.Flags().Changed("debug") {
		wanted, _ = cmd.Flags().GetBool("debug")
	}
	if !wanted {
		return
	}
	a.console.StopRedrawing()
	a.debug = calllog.New(func(line string) { _, _ = fmt.Fprintln(a.console.Err, ui.Printable(line)) })
	a.hideCredentials(a.vars)
	cmd.SetContext(calllog.With(cmd.Context(), a.debug))
}

func (a *app) hideCredentials(vars map[string]string) {
	for _, value := range credentialsIn(vars) {
		a.debug.Hide(value)
	}
}

// credentialsIn returns the values of the variables that look like credentials.
func credentialsIn(vars map[string]string) (values []string) {
	for name, value := range vars {
		// The name of the shell's PWD looks like that of a password.
		if task.MaskEnv(name, value) != value && name != "PWD" {
			values = append(values, value)
		}
	}
	return values
}

// hideSecrets keeps a file's secrets out of the debug log. Substitution can copy them into the names of things.
func (a *app) hideSecrets(file *task.File) {
	for _, document := range file.Tasks {
		a.hideCredentials(document.Envs)
		for _, hook := range document.Notify {
			a.debug.Hide(string(hook.URL))
		}
		for _, secret := range document.Secrets {
			a.debug.Hide(string(secret))
		}
	}
}
