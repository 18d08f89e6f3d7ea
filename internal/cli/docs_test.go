package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/testenv/golden"
)

func newRoot() *cobra.Command {
	return (&app{program: "aloft", console: ui.NewConsole(nil, nil, nil, nil)}).root()
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	if !cmd.Hidden {
		visit(cmd)
		for _, child := range cmd.Commands() {
			eachCommand(child, visit)
		}
	}
}

func TestReferenceIsCurrent(t *testing.T) {
	var page strings.Builder
	page.WriteString(
		"# Commands\n\nWhat `--help` says of each command. `make docs` writes this page; [the command line](../cli.md) has the rest.\n")
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n```\n%s\n", cmd.CommandPath(), cmp.Or(cmd.Long, cmd.Short), cmd.UseLine())
		for _, part := range []string{cmd.Example, cmd.LocalFlags().FlagUsages()} {
			if part != "" {
				fmt.Fprintf(&page, "\n%s\n", strings.TrimRight(part, "\n"))
			}
		}
		page.WriteString("```\n")
	})
	golden.Check(t, "../../docs/reference/commands.md", page.String())
}

// TestCommandsShownExist parses every command in the docs and the examples, and so in the help.
func TestCommandsShownExist(t *testing.T) {
	shown := regexp.MustCompile("(?m)(?:^#? {2,}|`|&& )aloft ([^`\n#|&>;)]+)")
	flag := regexp.MustCompile(`^--?[a-z][-a-z]*`)
	var count int
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md", "examples/*.yaml", "examples/*/*.yaml"} {
		files, _ := filepath.Glob("../../" + pattern)
		for _, file := range files {
			text, _ := os.ReadFile(file)
			for _, match := range shown.FindAllStringSubmatch(strings.ReplaceAll(string(text), " SHELL", " bash"), -1) {
				count++
				words := rewriteSkyFlags(strings.Fields(match[1]))
				root := newRoot()
				root.InitDefaultCompletionCmd()
				cmd, rest, err := root.Find(words)
				if err != nil || cmd.HasSubCommands() && !cmd.Runnable() && len(rest) > 0 {
					t.Errorf("%s: there is no `aloft %s`", file, match[1])
					continue
				}
				if end := slices.Index(rest, "--"); end >= 0 {
					rest = rest[:end]
				}
				cmd.InitDefaultHelpFlag()
				for _, word := range rest {
					if name := flag.FindString(word); name != "" && lookUp(cmd, name) == nil {
						t.Errorf("%s: `%s` has no flag %s", file, cmd.CommandPath(), name)
					}
				}
			}
		}
	}
	if count < 100 {
		t.Errorf("only %d commands were found", count)
	}
}

func lookUp(cmd *cobra.Command, name string) *pflag.Flag {
	if long, ok := strings.CutPrefix(name, "--"); ok {
		return cmd.Flag(long)
	}
	return cmd.Flags().ShorthandLookup(name[1:2])
}
