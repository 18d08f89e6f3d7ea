package environ

import (
	"path/filepath"
	"strings"
)

// WithAbsolutePaths returns a copy that means the same to a process in another folder, such as a server that was started earlier.
func (v Vars) WithAbsolutePaths() Vars {
	const lists = "KUBECONFIG SSL_CERT_DIR"
	const single = `ALOFT_HOME ALOFT_CACHE_DIR ALOFT_CATALOG_DIR ALOFT_GPU_LEDGER
		XDG_CONFIG_HOME SSL_CERT_FILE GIT_SSH_KEY_PATH BOTO_CONFIG
		AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE
		AZURE_CONFIG_DIR AZURE_CLIENT_CERTIFICATE_PATH AZURE_FEDERATED_TOKEN_FILE CLOUDSDK_CONFIG GOOGLE_APPLICATION_CREDENTIALS`
	changed := Vars{}
	for name := range strings.FieldsSeq(single) {
		if v[name] != "" {
			changed[name] = absolute(v[name])
		}
	}
	for name := range strings.FieldsSeq(lists) {
		paths := filepath.SplitList(v[name])
		for i, path := range paths {
			paths[i] = absolute(path)
		}
		if len(paths) > 0 {
			changed[name] = strings.Join(paths, string(filepath.ListSeparator))
		}
	}
	return v.With(changed)
}

func absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil && path != "" && !filepath.IsAbs(path) && !strings.HasPrefix(path, "~") {
		return full
	}
	return path
}
