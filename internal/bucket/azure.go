package bucket

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	"github.com/aloft-run/aloft/internal/tool/rclone"
)

var validAccount = regexp.MustCompile(`^[a-z0-9]{3,24}$`)

func (f Finder) azure(ctx context.Context, at location) (Access, error) {
	account := cmp.Or(at.qualifier, f.Config.Cloud("azure").StorageAccount, f.AzureStorageAccount())
	if !validAccount.MatchString(account) {
		return Access{}, errors.New("a container needs a storage account, of up to 24 lower-case letters and digits; " +
			"name one that exists in azure.storage_account")
	}
	root := "https://" + account + ".blob.core.windows.net"
	a := Access{
		Remote: rclone.Remote{
			URI: root + "/" + at.path, Path: at.path, Settings: map[string]string{"type": "azureblob", "account": account},
		},
		Cloud: "azure", Advice: "give the task the secret AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING",
	}
	found := f.AzureStorage(ctx, account, root)
	a.Remote.Secrets, a.Given = found.Secrets, found.Given
	if found.FromVars {
		a.Remote.Settings["endpoint"] = found.Endpoint
	} else if f.Own != nil {
		a.Advice = "run `az login`, or " + a.Advice
	}
	return a, nil
}
