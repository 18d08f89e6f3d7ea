package task

import (
	"strings"
	"testing"
)

func TestOnlyCredentialsAreMasked(t *testing.T) {
	for _, name := range strings.Fields("HF_TOKEN WANDB_API_KEY apikey AWS_SECRET_ACCESS_KEY PGPASSWORD GH_PAT DB_PASS TOKEN2") {
		if got := MaskEnv(name, "value"); got != Redacted {
			t.Errorf("%s is shown as %s", name, got)
		}
	}
	for _, name := range strings.Fields("LR MAX_TOKENS TOKENIZER PATH PATIENCE AUTHOR NUM_PASSES") {
		if got := MaskEnv(name, "value"); got != "value" {
			t.Errorf("%s is shown as %s", name, got)
		}
	}
	if got := MaskEnv("DATABASE", "postgres://ann:hunter2@db/x"); got != "postgres://ann:<redacted>@db/x" {
		t.Errorf("a URL is shown as %s", got)
	}
}

func TestTheMaskIsNoValue(t *testing.T) {
	for text, says := range map[string]string{
		"envs: {A: <redacted>}":                                               "--env A=",
		"envs: {A: 'https://<redacted>@host/x'}":                              "--env A=",
		"secrets: {A: <redacted>}":                                            "--secret A",
		"workdir: src/<redacted>":                                             "workdir holds",
		"file_mounts: {/d: 's3://bucket/<redacted>'}":                         "file_mounts holds",
		"service: {readiness_probe: {path: /, headers: {A: 'B <redacted>'}}}": "service holds",
		"{envs: {PROMPT: write <redacted> for names}, run: echo <redacted>}":  "",
	} {
		err := mustParse(t, text, Options{}).Tasks[0].CheckUnmasked()
		if (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", text, err, says)
		}
	}
}
