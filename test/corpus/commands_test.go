package corpus_test

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"

	"github.com/aloft-run/aloft/internal/agent/tools"
	"github.com/aloft-run/aloft/internal/testenv"
)

// commandsOf adds to a count the commands that a script calls.
func commandsOf(script string, count map[string]int) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return err
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok {
			for _, arg := range call.Args {
				word := arg.Lit()
				if strings.HasPrefix(word, "-") || strings.Contains(word, "=") {
					continue
				}
				count[word]++
				if !slices.Contains([]string{"sudo", "env", "exec", "nohup", "setsid", "time", "xargs"}, word) {
					break
				}
			}
		}
		return true
	})
	return nil
}

// TestWhatTheDefaultImageHasCanBeHadOnABareOne compares the lab's stand-in for SkyPilot's image with a minimal Debian.
func TestWhatTheDefaultImageHasCanBeHadOnABareOne(t *testing.T) {
	images := filepath.Dir(testenv.Mirror(t))
	has := func(image, command string, folders ...string) bool {
		return slices.ContainsFunc(append(folders, "usr/bin", "usr/sbin"), func(folder string) bool {
			info, err := os.Lstat(filepath.Join(images, image, folder, command))
			return err == nil && !info.IsDir()
		})
	}
	count, scripts, unread := map[string]int{}, 0, 0
	err := filepath.WalkDir(testenv.Corpus(t, "tasks"), func(path string, _ fs.DirEntry, err error) error {
		text, _ := os.ReadFile(path) // a folder has none
		for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
			var task struct{ Setup, Run string }
			if decoder.Decode(&task) != nil {
				return err
			}
			for _, script := range []string{task.Setup, task.Run} {
				scripts++
				if commandsOf(script, count) != nil {
					unread++
				}
			}
		}
	})
	if err != nil || scripts < 400 || unread > scripts/50 {
		t.Fatalf("%d of %d scripts could not be read: %v", unread, scripts, err)
	}

	var supplied []string
	for _, command := range slices.Sorted(maps.Keys(count)) {
		switch {
		case !has("default", command, "home/sky/miniconda3/bin", "home/sky/.local/bin") || has("debian-python", command) && command != "python3":
		case slices.Contains(tools.Commands(), command):
			supplied = append(supplied, command)
		default:
			t.Errorf("%s is called %d times and is on the default image, but cannot be had on another", command, count[command])
		}
	}
	t.Logf("of %d commands, these are supplied: %s", len(count), strings.Join(supplied, " "))
	if !slices.Contains(supplied, "pip") {
		t.Error("pip is not among them, so the images were not compared")
	}
}
