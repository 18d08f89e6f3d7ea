package cli

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/task"
)

func programName(arg0 string) string {
	if filepath.Base(arg0) == "sky" {
		return "sky"
	}
	return "aloft"
}

// rewriteSkyFlags rewrites the one SkyPilot flag that the flag parser cannot express.
func rewriteSkyFlags(args []string) []string {
	respelled := append([]string{}, args...)
	for i, arg := range respelled {
		if arg == "--" {
			break
		}
		if arg == "-no-d" {
			respelled[i] = "--no-detach-run"
		}
	}
	return respelled
}

// maskedCommand is the command line as it is stored and shown. People pass
// tokens with --config too, so those values are masked as well.
func maskedCommand(program string, args []string) string {
	sensitive := []string{"--env", "--secret", "--config", "--sweep"}
	// The entries of an env file are secrets, and so is an --env that replaces one.
	hasEnvFile := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--env-file") })
	hide := func(flag, pair string) string {
		if name, value, hasValue := strings.Cut(pair, "="); hasValue && (flag == "--env" && !hasEnvFile || flag == "--sweep") {
			return name + "=" + task.MaskEnv(name, value)
		} else if hasValue {
			return name + "=" + task.Redacted
		}
		return pair
	}
	words := []string{program}
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		switch {
		case i > 0 && slices.Contains(sensitive, args[i-1]):
			arg = hide(args[i-1], arg)
		case joined && slices.Contains(sensitive, flag):
			arg = flag + "=" + hide(flag, value)
		default:
			arg = mask.URL(arg)
		}
		words = append(words, arg)
	}
	return shellquote.Join(words...)
}
