package credentials

import (
	"cmp"
	"context"
	"os/exec"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// AzureStorage is what opens an Azure storage account.
type AzureStorage struct {
	// Secrets has rclone's names for its keys. It is nil if none was found.
	Secrets map[string]string
	// Endpoint is empty unless a connection string names one.
	Endpoint string
	// FromVars means that variables held the secrets, and Given that those were the task's.
	FromVars, Given bool
}

// AzureStorageAccount returns the storage account that the variables name, or "".
func (s Sources) AzureStorageAccount() string {
	return cmp.Or(s.Get("AZURE_STORAGE_ACCOUNT"), connectionField(s.Get("AZURE_STORAGE_CONNECTION_STRING"), "AccountName"))
}

// AzureStorage finds the secrets of a storage account, whose usual URL is root.
func (s Sources) AzureStorage(ctx context.Context, account, root string) AzureStorage {
	for i, vars := range []environ.Vars{s.Given, s.Own} {
		if endpoint, secrets := azureSecrets(vars, account, root); secrets != nil {
			return AzureStorage{Secrets: secrets, Endpoint: endpoint, FromVars: true, Given: i == 0}
		}
	}
	if s.Own != nil {
		if key := accountKey(ctx, s.Own, account); key != "" {
			return AzureStorage{Secrets: map[string]string{"key": key}}
		}
	}
	return AzureStorage{}
}

// azureSecrets reads the variables of Azure's own tools. Those for another account are passed over.
func azureSecrets(vars environ.Vars, account, root string) (endpoint string, secrets map[string]string) {
	var key, signature string
	get := Sources{Given: vars}.Get
	if connection := get("AZURE_STORAGE_CONNECTION_STRING"); connection != "" &&
		cmp.Or(connectionField(connection, "AccountName"), account) == account {
		key, signature = connectionField(connection, "AccountKey"), connectionField(connection, "SharedAccessSignature")
		endpoint = strings.TrimSuffix(connectionField(connection, "BlobEndpoint"), "/")
		if suffix := connectionField(connection, "EndpointSuffix"); endpoint == "" && suffix != "" && !strings.HasSuffix(root, "."+suffix) {
			// The account is in a national cloud.
			endpoint = "https://" + account + ".blob." + suffix
		}
	} else if cmp.Or(get("AZURE_STORAGE_ACCOUNT"), account) == account {
		key, signature = get("AZURE_STORAGE_KEY"), get("AZURE_STORAGE_SAS_TOKEN")
	}
	switch {
	case key != "":
		return endpoint, map[string]string{"key": key}
	case signature != "":
		return endpoint, map[string]string{"sas_url": cmp.Or(endpoint, root) + "/?" + strings.TrimPrefix(signature, "?")}
	case get("AZURE_CLIENT_SECRET") != "":
		return "", map[string]string{
			"tenant": get("AZURE_TENANT_ID"), "client_id": get("AZURE_CLIENT_ID"), "client_secret": get("AZURE_CLIENT_SECRET"),
		}
	}
	return "", nil
}

func connectionField(connection, key string) string {
	return Field(strings.ReplaceAll(connection, ";", "\n"), key)
}

// accountKey asks Azure's own tool for the key of one account, so that the user's login need not go to a node.
func accountKey(ctx context.Context, vars environ.Vars, account string) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "az", "storage", "account", "keys", "list", "--account-name", account, "--query", "[0].value",
		"--output", "tsv")
	cmd.Env, cmd.WaitDelay = vars.List(), time.Second // az is a script, whose Python would keep the pipe open
	key, _ := cmd.Output()                            // without one the container may still be public
	return strings.TrimSpace(string(key))
}
