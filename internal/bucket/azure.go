package bucket

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

var validAccount = regexp.MustCompile(`^[a-z0-9]{3,24}$`)

func (f Finder) azure(ctx context.Context, at location) (Access, error) {
	account := cmp.Or(at.qualifier, f.Config.Cloud("azure").StorageAccount, f.Get("AZURE_STORAGE_ACCOUNT"),
		connectionField(f.Get("AZURE_STORAGE_CONNECTION_STRING"), "AccountName"))
	if !validAccount.MatchString(account) {
		return Access{}, errors.New("a container needs a storage account, of up to 24 lower-case letters and digits; name one that exists in azure.storage_account")
	}
	root := "https://" + account + ".blob.core.windows.net"
	a := Access{
		Remote: rclone.Remote{URI: root + "/" + at.path, Settings: map[string]string{"type": "azureblob", "account": account}},
		Cloud:  "azure", Advice: "give the task the secret AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING",
	}
	for i, vars := range []environ.Vars{f.Given, f.Own} {
		if endpoint, secrets := azureSecrets(vars, account, root); secrets != nil {
			a.Remote.Settings["endpoint"], a.Remote.Secrets, a.Given = endpoint, secrets, i == 0
			return a, nil
		}
	}
	if f.Own != nil {
		a.Advice = "run `az login`, or " + a.Advice
		if key := accountKey(ctx, f.Own, account); key != "" {
			a.Remote.Secrets = map[string]string{"key": key}
		}
	}
	return a, nil
}

// azureSecrets reads the variables of Azure's own tools. Those for another account are passed over.
func azureSecrets(vars environ.Vars, account, root string) (endpoint string, secrets map[string]string) {
	var key, signature string
	get := credentials.Sources{Given: vars}.Get
	if connection := get("AZURE_STORAGE_CONNECTION_STRING"); connection != "" && cmp.Or(connectionField(connection, "AccountName"), account) == account {
		key, signature = connectionField(connection, "AccountKey"), connectionField(connection, "SharedAccessSignature")
		endpoint = strings.TrimSuffix(connectionField(connection, "BlobEndpoint"), "/")
		if suffix := connectionField(connection, "EndpointSuffix"); endpoint == "" && suffix != "" && !strings.HasSuffix(root, "."+suffix) { // a national cloud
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
		return "", map[string]string{"tenant": get("AZURE_TENANT_ID"), "client_id": get("AZURE_CLIENT_ID"), "client_secret": get("AZURE_CLIENT_SECRET")}
	}
	return "", nil
}

func connectionField(connection, key string) string {
	return credentials.Field(strings.ReplaceAll(connection, ";", "\n"), key)
}

// accountKey asks Azure's own tool for the key of one account, so that the user's login need not go to a node.
func accountKey(ctx context.Context, vars environ.Vars, account string) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "az", "storage", "account", "keys", "list", "--account-name", account, "--query", "[0].value", "--output", "tsv")
	cmd.Env, cmd.WaitDelay = vars.List(), time.Second // az is a script, whose Python would keep the pipe open
	key, _ := cmd.Output()                            // without one the container may still be public
	return strings.TrimSpace(string(key))
}
