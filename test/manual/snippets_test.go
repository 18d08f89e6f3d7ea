package manual_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// snippet is a block of YAML. Its file is the path in its first comment, if it has one.
type snippet struct {
	block
	place, file string
}

var namedFile = regexp.MustCompile(`^# (~/\S+)`)

func snippets(t *testing.T) (found []snippet) {
	for _, p := range readPages(t) {
		for _, b := range p.blocks() {
			if b.language != "yaml" {
				continue
			}
			s := snippet{block: b, place: fmt.Sprintf("%s:%d", p.name, b.line)}
			if match := namedFile.FindStringSubmatch(b.text()); match != nil {
				s.file = match[1]
			}
			found = append(found, s)
		}
	}
	return found
}

func TestEverySnippetIsATaskOrAConfig(t *testing.T) {
	t.Parallel()
	network := sshhost.NewNetwork(t)
	user := testenv.NewUser(t)
	user.Wrap = network.Enter
	empty, checked := user.Write("empty.yaml", "run: 'true'"), 0
	for _, s := range snippets(t) {
		// The page of pools is followed with its file, and IBM's file is IBM's own.
		if strings.HasSuffix(s.file, "ssh_node_pools.yaml") || strings.Contains(s.text(), "iam_api_key:") {
			continue
		}
		file := user.Write("snippet.yaml", s.text())
		asTask, asConfig := user.Run("validate", file, "--secret", "HF_TOKEN=anything"), user.Run("validate", empty, "--config", file)
		if checked++; (asTask.Code == 0) == (asConfig.Code == 0) {
			t.Errorf("%s should be one or the other. As a task:\n%sAs a config:\n%s", s.place, asTask.Output(), asConfig.Output())
		}
	}
	if checked == 0 {
		t.Error("no YAML was found")
	}
}
