package proc

import (
	"bytes"
	"io"
	"os"
	"slices"
)

// hintWindow is how much of each end of a log is searched. A tool that cannot sign in says so as a script starts, or as it fails.
const hintWindow = 128 << 10

// credentialHints says how to give a task credentials, for each cloud whose tools complain in a log that they have none.
// The exit code does not matter, as a script without `set -e` goes on.
func credentialHints(path string) (hints []string) {
	log, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	head, tail := io.NewSectionReader(log, 0, hintWindow), io.NewSectionReader(log, max(hintWindow, size-hintWindow), hintWindow)
	text, _ := io.ReadAll(io.MultiReader(head, tail)) // a hint is not worth failing for

	for _, tool := range []struct {
		complaints []string
		hint       string
	}{{
		[]string{
			"Unable to locate credentials", "NoCredentialProviders", "no EC2 IMDS role found", "Could not load credentials from any providers",
		},
		"a program found no credentials for AWS. Add `credentials: [aws]` to the task to send yours, " +
			"or give the nodes a role with remote_identity.",
	}, {
		[]string{
			"You do not currently have an active account selected", "Your default credentials were not found",
			"Could not automatically determine credentials", "could not find default credentials", "Anonymous caller does not have",
			"You are attempting to access protected data with no configured credentials",
		},
		"a program found no credentials for Google Cloud. Add `credentials: [gcp]` to the task to send yours, " +
			"or give the nodes a service account with remote_identity.",
	}, {
		[]string{"Please run 'az login' to setup account", "DefaultAzureCredential failed to retrieve a token"},
		"a program found no credentials for Azure. Add `credentials: [azure]` to the task to send yours, " +
			"or give the nodes an identity with remote_identity and run `az login --identity`.",
	}, {
		[]string{"The connection to the server localhost:8080 was refused", `is forbidden: User "system:serviceaccount:`},
		"a program has no access to Kubernetes. Add `credentials: [kubernetes]` to the task to send your current context, " +
			"or name a service account with the rights in kubernetes.remote_identity.",
	}} {
		if slices.ContainsFunc(tool.complaints, func(complaint string) bool { return bytes.Contains(text, []byte(complaint)) }) {
			hints = append(hints, tool.hint)
		}
	}
	return hints
}
