package mask

import "testing"

func TestWhatLooksLikeACredentialIsMasked(t *testing.T) {
	for text, want := range map[string]string{
		"serve --api-key abc --max-tokens 5":      "serve --api-key <redacted> --max-tokens 5",
		`HF_TOKEN="abc" run max_tokens=5`:         `HF_TOKEN="<redacted>" run max_tokens=5`,
		`"curl -H \"Authorization: Bearer abc\""`: `"curl -H \"Authorization: Bearer <redacted>\""`,
		`{'api_key': 'abc', "eos_token": 2}`:      `{'api_key': '<redacted>', "eos_token": 2}`,
		`"{\"password\":\"abc\"}"`:                `"{\"password\":\"<redacted>\"}"`,
		"psql postgres://me:abc@db/x":             "psql postgres://me:<redacted>@db/x",
		"it printed open-sesame, and 1":           "it printed <redacted>, and 1",
	} {
		if got := Thoroughly("open-sesame", "1")(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNoPartOfASecretIsLeft(t *testing.T) {
	hide := Secrets("token-", "token-long", "first-line\r\n  second-line\n", "12345")
	const want = "<redacted> (a) <redacted> (b) <redacted> 12345 key=value"
	if got := hide("token-long (a) first-line (b) second-line 12345 key=value"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
