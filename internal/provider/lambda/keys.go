package lambda

import (
	"strings"

	"github.com/aloft-run/aloft/internal/provider/rest"
)

func keyring() rest.Keyring {
	return rest.Keyring{
		SecretVar: "LAMBDA_API_KEY",
		Files:     []rest.KeyFile{{Path: "~/.lambda_cloud/lambda_keys", Parse: parseKeys}},
		Advice:    "make one at https://cloud.lambda.ai/api-keys, and put the line `api_key = KEY` in ~/.lambda_cloud/lambda_keys",
	}
}

func parseKeys(text string) rest.Key {
	for line := range strings.Lines(text) {
		if field, value, _ := strings.Cut(line, "="); strings.EqualFold(strings.TrimSpace(field), "api_key") {
			return rest.Key{Secret: strings.Trim(strings.TrimSpace(value), `"'`)}
		}
	}
	return rest.Key{}
}
