package lambda

import (
	"strings"

	"github.com/aloft-run/aloft/internal/credentials"
)

func keyring() credentials.APIKeySources {
	return credentials.APIKeySources{
		SecretVar: "LAMBDA_API_KEY",
		Files:     []credentials.APIKeyFile{{Path: "~/.lambda_cloud/lambda_keys", Parse: parseKeys}},
		Advice:    "make one at https://cloud.lambda.ai/api-keys, and put the line `api_key = KEY` in ~/.lambda_cloud/lambda_keys",
	}
}

func parseKeys(text string) credentials.APIKey {
	for line := range strings.Lines(text) {
		if field, value, _ := strings.Cut(line, "="); strings.EqualFold(strings.TrimSpace(field), "api_key") {
			return credentials.APIKey{Secret: strings.Trim(strings.TrimSpace(value), `"'`)}
		}
	}
	return credentials.APIKey{}
}
