package gcp_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func TestOnlyGooglesRegistriesGetALogin(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, _ *fake) {
		vmtest.CheckRegistry(in.T, in.Command().Provider, "oauth2accesstoken", "europe-west4-docker.pkg.dev", "gcr.io", "eu.gcr.io")
	})
}
