package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/atomicfile"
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
	if err := setLine(path, fmt.Sprintf(load, a.program), install); err != nil {
		return fmt.Errorf("changing shell completion: %w", err)
	}
	if install {
		a.out.Printf("Completion is set up in %s, and works in new shells.\n", path)
	} else {
		a.out.Printf("Completion is no longer in %s.\n", path)
	}
	return nil
}

// setLine makes a file hold a line once, or not at all, and leaves the rest as it is.
func setLine(path, line string, present bool) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text := strings.ReplaceAll(string(old), line+"\n", "")
	if present {
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		text += line + "\n"
	}
	if text == string(old) {
		return nil
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(text), mode)
}
