package cli

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/dotfile"
)

const anyNumber = math.MaxInt

// completeClusters completes cluster names for the first few arguments, and files after them.
func (a *app) completeClusters(positions int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= positions {
			return nil, cobra.ShellCompDirectiveDefault
		}
		call, err := a.call()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		clusters, _ := a.api.Status(cmd.Context(), call, api.StatusRequest{}, nil) // nothing to offer on failure
		return clusterNames(clusters), cobra.ShellCompDirectiveNoFileComp
	}
}

// installCompletion adds or removes the one line that loads completion in a shell's start-up file.
func (a *app) installCompletion(shell string, install bool) error {
	if shell == "auto" {
		shell = filepath.Base(a.vars["SHELL"])
	}
	var path, load string
	switch shell {
	case "bash":
		path, load = filepath.Join(a.vars.Home(), ".bashrc"), `command -v %s >/dev/null && eval "$(%[1]s completion bash)"`
	case "zsh":
		path = filepath.Join(cmp.Or(a.vars["ZDOTDIR"], a.vars.Home()), ".zshrc")
		load = `(( $+commands[%s] )) && { (( $+functions[compdef] )) || { autoload -U compinit && compinit }; eval "$(%[1]s completion zsh)" }`
	case "fish":
		path = filepath.Join(cmp.Or(a.vars["XDG_CONFIG_HOME"], filepath.Join(a.vars.Home(), ".config")), "fish", "completions", a.program+".fish")
		load = `%s completion fish | source`
	default:
		return usagef("cannot tell your shell from SHELL=%q; name it: bash, zsh or fish", a.vars["SHELL"])
	}
	change := dotfile.Remove
	if install {
		change = dotfile.Append
	}
	if err := change(path, fmt.Sprintf(load, a.program)); err != nil {
		return fmt.Errorf("changing shell completion: %w", err)
	}
	if install {
		a.out.Printf("Completion is set up in %s, and works in new shells.\n", path)
	} else {
		a.out.Printf("Completion is no longer in %s.\n", path)
	}
	return nil
}
