package tools_test

import (
	"strings"
	"testing"
)

const cachedTask = `
setup: |
  set -e
  conda create -y -q -n work -c conda-forge python=3.10 six
  conda activate work
  python -c 'import six; print("conda gave six")'
  uv pip install -q greeting
  jq -n '"supplied jq"'
  [ -f ~/.cache/huggingface/hub/model ] && echo the model is here || echo weights >~/.cache/huggingface/hub/model
run: |
  conda activate work
  python -c 'import greeting; print(greeting.TEXT)'
  echo pip keeps its cache in $(pip cache dir)
`

func TestACacheVolumeSparesDownloads(t *testing.T) {
	u := withMirrors(t, debianWithPython)
	u.Must("volumes", "apply", "-y",
		u.Write("volume.yaml", "{name: downloads, type: k8s-pvc, size: 5Gi, config: {access_mode: ReadWriteMany}}"))
	u.Write(".sky.yaml", u.read(".sky.yaml")+"kubernetes: {cache_volume: downloads}\n")
	u.Write("task.yaml", cachedTask)
	packages := func() (all []string) {
		for line := range strings.Lines(u.read("requests")) {
			line = strings.TrimSpace(line)
			if strings.HasSuffix(line, ".conda") || strings.HasSuffix(line, ".bz2") || strings.HasSuffix(line, "/micromamba") {
				all = append(all, line)
			}
		}
		return all
	}

	// Two nodes fill it at once.
	output := u.Must("launch", "-y", "-c", "first", "--num-nodes", "2", "task.yaml")
	if strings.Count(output, "hello from the wheel") != 2 || len(packages()) == 0 {
		t.Fatal(output)
	}
	u.Must("down", "-y", "first")
	before := len(packages())

	u.wantAll(u.Must("launch", "-y", "-c", "second", "task.yaml"), "conda gave six", "supplied jq",
		"the model is here", "hello from the wheel",
		"pip keeps its cache in /var/cache/aloft/uid-1000/pip")
	if again := packages()[before:]; len(again) > 0 {
		t.Errorf("a new cluster downloaded again:\n%s", strings.Join(again, "\n"))
	}
	u.wantAll(u.Must("exec", "second", "uv venv -q --python /usr/bin/python3 && uv pip install --offline greeting && echo uv had it"),
		"uv had it")
	u.Must("down", "-y", "second")
	u.Must("volumes", "delete", "-y", "downloads")
}
