// Package mask takes secrets out of text that is to be shown.
package mask

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Redacted is what stands in place of a secret.
const Redacted = "<redacted>"

// A value such as 1 is spared, as masking it would garble everything. What is meant for a bug report errs further on the safe side.
const shortestInMessages, shortestInReports = 6, 4

// Secrets returns a function that masks some values in a message.
func Secrets(secrets ...string) func(string) string {
	return replacer(secrets, shortestInMessages).Replace
}

// Thoroughly returns a function that masks some values, and also whatever looks like a credential.
func Thoroughly(secrets ...string) func(string) string {
	known := replacer(secrets, shortestInReports)
	return func(text string) string {
		return credentialValue().ReplaceAllString(Passwords(known.Replace(text)), "${1}"+Redacted)
	}
}

// replacer also finds each line of a secret by itself, as a log puts a prefix on each.
func replacer(secrets []string, shortest int) *strings.Replacer {
	var parts []string
	for _, secret := range secrets {
		parts = append(parts, secret)
		for line := range strings.FieldsFuncSeq(secret, func(r rune) bool { return r == '\n' || r == '\r' }) {
			parts = append(parts, strings.TrimSpace(line))
		}
	}
	slices.SortFunc(parts, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one secret may start another
	var pairs []string
	for _, part := range parts {
		if len(part) >= shortest {
			pairs = append(pairs, part, Redacted)
		}
	}
	return strings.NewReplacer(pairs...)
}

// credentialValue matches the likes of --api-key VALUE, HF_TOKEN=VALUE and 'password': 'VALUE', but not max_tokens=5.
var credentialValue = sync.OnceValue(func() *regexp.Regexp {
	const name, quote = `(?:key|token|secret|password)`, `(?:\\?["'])`
	const lead = `(?:--[\w-]*` + name + ` |` + name + `=|Bearer )` + quote + `?|` + name + quote + `?: ?` + quote
	return regexp.MustCompile(`(?i)(` + lead + `)[^\s"'\\]+`)
})

var (
	urlCredentials = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(https?://|ssh://[^/:@\s]*:)[^/\s]*@`) })
	urlPassword    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(://[^/:@\s]*:)[^/\s]*@`) })
)

// URL masks the credentials of any HTTP or SSH URL in text. An SSH URL keeps its user name.
func URL(text string) string { return urlCredentials().ReplaceAllString(text, "${1}"+Redacted+"@") }

// Passwords masks what URL does, and the password in a URL of any other scheme.
func Passwords(text string) string {
	return urlPassword().ReplaceAllString(URL(text), "${1}"+Redacted+"@")
}
