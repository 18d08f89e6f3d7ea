package cli

import "testing"

func TestADumpMasksWhatLooksLikeACredential(t *testing.T) {
	for text, want := range map[string]string{
		"serve --api-key abc --max-tokens 5":      "serve --api-key <redacted> --max-tokens 5",
		`HF_TOKEN="abc" run max_tokens=5`:         `HF_TOKEN="<redacted>" run max_tokens=5`,
		`"curl -H \"Authorization: Bearer abc\""`: `"curl -H \"Authorization: Bearer <redacted>\""`,
		`{'api_key': 'abc', "eos_token": 2}`:      `{'api_key': '<redacted>', "eos_token": 2}`,
		`"{\"password\":\"abc\"}"`:                `"{\"password\":\"<redacted>\"}"`,
		"it printed open-sesame, and 1":           "it printed <redacted>, and 1",
	} {
		if got := maskText(text, []string{"open-sesame", "1"}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
