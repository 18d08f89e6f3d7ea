package credentials

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
)

// ForTask collects the credentials that a task names, for one of bundle.Names.
func (s Sources) ForTask(ctx context.Context, name string, events event.Sink) (b bundle.Bundle, err error) {
	switch name {
	case "aws":
		b, err = s.awsBundle(ctx, events)
	case "gcp":
		b, err = s.googleBundle()
	case "azure":
		b, err = s.azureBundle()
	case "kubernetes":
		b, err = s.kubernetesBundle(ctx, events)
	default:
		err = errors.New("aloft knows no such credentials")
	}
	maps.DeleteFunc(b.Vars, func(_, value string) bool { return value == "" })
	return b, err
}

func (s Sources) awsBundle(ctx context.Context, events event.Sink) (bundle.Bundle, error) {
	key, err := s.Key(ctx, s.AWS(), "")
	switch {
	case err != nil:
		return bundle.Bundle{}, err
	case key.ID == "":
		return bundle.Bundle{}, errors.New("no key was found; run `aws configure` or `aws sso login`, or set AWS_PROFILE or AWS_ACCESS_KEY_ID")
	case key.Temporary:
		events.Warnf("The AWS key that the task gets is temporary, and aloft does not renew it. " +
			"For long work, give the nodes an identity with remote_identity.")
	}
	return bundle.Bundle{Vars: map[string]string{
		"AWS_ACCESS_KEY_ID": key.ID, "AWS_SECRET_ACCESS_KEY": key.Secret, "AWS_SESSION_TOKEN": key.Token,
		"AWS_REGION": key.Region, "AWS_DEFAULT_REGION": key.Region,
		"AWS_ENDPOINT_URL": key.Endpoint, "AWS_ENDPOINT_URL_S3": s.Get("AWS_ENDPOINT_URL_S3"),
	}}, nil
}

func (s Sources) googleBundle() (bundle.Bundle, error) {
	const keyFile, botoFile = "gcp/credentials.json", "gcp/boto"
	found, err := s.Google("")
	if err != nil {
		return bundle.Bundle{}, err
	} else if found.Type == "" {
		return bundle.Bundle{}, errors.New("none were found; run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS")
	}
	// Google's libraries, gcloud and gsutil each look in a place of their own.
	boto := "[Credentials]\ngs_service_key_file = " + bundle.FolderMark + "/" + keyFile + "\n"
	if found.Type == AuthorizedUser {
		boto = fmt.Sprintf("[Credentials]\ngs_oauth2_refresh_token = %s\n[OAuth2]\nclient_id = %s\nclient_secret = %s\n",
			found.RefreshToken, found.ClientID, found.ClientSecret)
	}
	if found.Project != "" {
		boto += "[GSUtil]\ndefault_project_id = " + found.Project + "\n"
	}
	return bundle.Bundle{
		Vars:  map[string]string{GoogleVariable: found.JSON, "GOOGLE_CLOUD_PROJECT": found.Project, "CLOUDSDK_CORE_PROJECT": found.Project},
		Files: map[string]string{keyFile: found.JSON, botoFile: boto},
		Paths: map[string]string{
			"GOOGLE_APPLICATION_CREDENTIALS": keyFile, "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE": keyFile, "BOTO_CONFIG": botoFile,
		},
	}, nil
}

// The files in which az keeps a login.
const (
	azureProfile    = "azureProfile.json"
	azureTokens     = "msal_token_cache.json"
	azurePrincipals = "service_principal_entries.json"
)

func (s Sources) azureBundle() (bundle.Bundle, error) {
	b := bundle.Bundle{Vars: map[string]string{}, Files: map[string]string{}, Paths: map[string]string{"AZURE_CONFIG_DIR": "azure"}}
	if s.Get("AZURE_CLIENT_SECRET") != "" {
		return b, s.addAzurePrincipal(b)
	}
	read := func(file string) string { return s.Read(filepath.Join(s.path("AZURE_CONFIG_DIR", "~/.azure"), file)) }
	var tokens map[string]json.RawMessage
	if json.Unmarshal([]byte(read(azureTokens)), &tokens) == nil {
		delete(tokens, "AccessToken") // they are most of the file, and az renews them
		b.Files["azure/"+azureTokens] = asJSON(tokens)
	}
	if principals := read(azurePrincipals); principals != "" {
		b.Files["azure/"+azurePrincipals] = principals
	}
	if len(b.Files) == 0 || read(azureProfile) == "" {
		return b, errors.New("none were found; run `az login`, " +
			"or set AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET and AZURE_SUBSCRIPTION_ID")
	}
	b.Files["azure/"+azureProfile] = read(azureProfile)
	return b, nil
}

// addAzurePrincipal adds the variables that the SDKs read, and the files that `az login` would make of them, as az reads no variables.
func (s Sources) addAzurePrincipal(b bundle.Bundle) error {
	for _, name := range []string{"AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_SUBSCRIPTION_ID"} {
		if b.Vars[name] = s.Get(name); b.Vars[name] == "" && name != "AZURE_SUBSCRIPTION_ID" {
			return fmt.Errorf("AZURE_CLIENT_SECRET is set without %s; set both", name)
		}
	}
	tenant, client := b.Vars["AZURE_TENANT_ID"], b.Vars["AZURE_CLIENT_ID"]
	type subscription struct {
		ID          string            `json:"id"`
		Name        string            `json:"name"`
		State       string            `json:"state"`
		Tenant      string            `json:"tenantId"`
		Environment string            `json:"environmentName"`
		IsDefault   bool              `json:"isDefault"`
		User        map[string]string `json:"user"`
	}
	id := cmp.Or(b.Vars["AZURE_SUBSCRIPTION_ID"], tenant) // as after --allow-no-subscriptions
	b.Files["azure/"+azureProfile] = asJSON(map[string][]subscription{"subscriptions": {{
		ID: id, Name: id, State: "Enabled", Tenant: tenant, Environment: "AzureCloud", IsDefault: true,
		User: map[string]string{"name": client, "type": "servicePrincipal"},
	}}})
	principal := map[string]string{"tenant": tenant, "client_id": client, "client_secret": b.Vars["AZURE_CLIENT_SECRET"]}
	b.Files["azure/"+azurePrincipals] = asJSON([]map[string]string{principal})
	return nil
}

func asJSON[T any](value T) string {
	text, _ := json.Marshal(value) // strings, and JSON that was parsed, always encode
	return string(text)
}

func (s Sources) kubernetesBundle(ctx context.Context, events event.Sink) (bundle.Bundle, error) {
	ctx, cancel := context.WithTimeout(ctx, signInTimeout)
	defer cancel()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "kubectl", "config", "view", "--minify", "--flatten", "--output", "json")
	cmd.Env, cmd.Stderr = s.Own.List(), &complaint
	text, err := cmd.Output()
	var config struct {
		Users []struct {
			User struct{ Exec struct{ Command string } }
		}
	}
	if err == nil {
		err = json.Unmarshal(text, &config)
	}
	if err != nil {
		return bundle.Bundle{}, fmt.Errorf("asking kubectl for its current context: %w %s", err, bytes.TrimSpace(complaint.Bytes()))
	}
	for _, user := range config.Users {
		if command := user.User.Exec.Command; command != "" {
			events.Warnf("Your kubeconfig signs in by running %s, so the task needs that program, and its cloud's credentials too.", command)
		}
	}
	return bundle.Bundle{Files: map[string]string{"kubeconfig": string(text)}, Paths: map[string]string{"KUBECONFIG": "kubeconfig"}}, nil
}
