package cli

import (
	"runtime/debug"

	"github.com/spf13/cobra"
	"golang.org/x/mod/module"
)

// addRootFlags adds the flags that work without a command.
func (a *app) addRootFlags(root *cobra.Command) {
	var showVersion, showCommit bool
	var install, uninstall string
	root.Flags().BoolVarP(&showVersion, "version", "v", false, "print the version")
	root.Flags().BoolVarP(&showCommit, "commit", "c", false, "print the commit that this build is from")
	shells := []string{"bash", "zsh", "fish", "auto"}
	choiceFlag(root, &install, "install-shell-completion", "", "set up tab completion in a `SHELL`: bash, zsh, fish or auto", shells...)
	choiceFlag(root, &uninstall, "uninstall-shell-completion", "", "remove tab completion from a `SHELL`", shells...)

	root.RunE = func(*cobra.Command, []string) error {
		version, commit := buildVersion()
		switch {
		case showVersion:
			a.out.Printf("aloft, version %s, commit %.12s\n", version, commit)
		case showCommit:
			a.out.Printf("aloft, commit %s\n", commit)
		case install != "":
			return a.installCompletion(install, true)
		case uninstall != "":
			return a.installCompletion(uninstall, false)
		default:
			return root.Help()
		}
		return nil
	}
}

// buildVersion returns what the Go tool stamped into the binary.
func buildVersion() (version, commit string) {
	version, commit = "(devel)", "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
		// A module that `go install` fetched has its commit only in its version.
		if revision, err := module.PseudoVersionRev(version); err == nil {
			commit = revision
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				commit = setting.Value
			}
		}
	}
	return version, commit
}
