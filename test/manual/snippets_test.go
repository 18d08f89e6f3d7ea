package manual_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

// shownFile is the block of a page that starts with a file's name, as a comment.
func shownFile(t *testing.T, pageName, file string) string {
	for _, p := range readPages(t) {
		for _, b := range p.blocks() {
			if p.name == pageName && strings.HasPrefix(b.text(), "# "+file+"\n") {
				return b.text()
			}
		}
	}
	t.Fatalf("%s does not show %s", pageName, file)
	return ""
}

func TestEverySnippetIsATaskOrAConfig(t *testing.T) {
	t.Parallel()
	network := sshhost.NewNetwork(t)
	user := testenv.NewUser(t)
	user.Wrap = network.Enter
	empty, checked := user.Write("empty.yaml", "run: 'true'"), 0
	for _, p := range readPages(t) {
		for _, b := range p.blocks() {
			// The file of pools is tried with its page's commands, and IBM's credentials are no config.
			if b.language != "yaml" || strings.Contains(b.text(), "ssh_node_pools.yaml") || strings.Contains(b.text(), "iam_api_key:") {
				continue
			}
			if strings.Contains(b.text(), "includedPermissions:") { // the tests of GCP hold this role to the code
				continue
			}
			if strings.Contains(b.text(), "aloft volumes apply") { // test/tools applies such a volume
				continue
			}
			file := user.Write("snippet.yaml", b.text())
			asTask := user.Run("validate", file, "--secret", "HF_TOKEN=anything", "--secret", "SLACK_WEBHOOK=https://hooks.example/")
			asConfig := user.Run("validate", empty, "--config", file)
			checked++
			if (asTask.Code == 0) == (asConfig.Code == 0) {
				t.Errorf("%s:%d should be one or the other. As a task:\n%sAs a config:\n%s", p.name, b.line, asTask.Output(), asConfig.Output())
			}
		}
	}
	if checked == 0 {
		t.Error("no YAML was found")
	}
}
