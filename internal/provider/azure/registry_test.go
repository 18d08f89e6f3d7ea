package azure_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/azure"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestOnlyACRGetsALogin(t *testing.T) {
	acr := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/oauth2/exchange" || req.PostFormValue("grant_type") != "access_token" ||
			req.PostFormValue("service") != "ours.azurecr.io" || req.PostFormValue("access_token") == "" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, `{"refresh_token": "for this registry"}`)
	}))
	defer acr.Close()
	p := azure.NewSignedIn(provider.Env{Vars: environ.Vars{"ALOFT_AZURE_URL": acr.URL}}).(*vm.Provider)
	vmtest.CheckRegistry(t, p, "00000000-0000-0000-0000-000000000000", "ours.azurecr.io")
	_, err := p.Cloud().(vm.RegistryOpener).OpenRegistry(t.Context(), "theirs.azurecr.io")
	vmtest.Want(t, fmt.Sprint(err), "401 Unauthorized; you need the role AcrPull")
}
