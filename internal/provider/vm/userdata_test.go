package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestUserDataPassesCloudInitsOwnSchema(t *testing.T) {
	const key = "ssh-ed25519 AAAA"
	schema := testenv.Server(t, "cloud-init", "cloud-init-schema")
	commands := config.Cloud{Runcmd: [][]string{{"sh", "-c", `echo "<é>: #1" & wait`}}}
	for userData, isValid := range map[string]bool{
		Order{PublicKey: key, NewUser: "root"}.CloudInit():                                          true,
		Order{PublicKey: key, NewUser: "me", StopsAtPowerOff: true, Settings: commands}.CloudInit(): true,
		"#cloud-config\n" + `{"ssh_authorized_keys": "` + key + `"}`:                                false,
	} {
		file := filepath.Join(t.TempDir(), "user-data")
		if err := os.WriteFile(file, []byte(userData), 0o600); err != nil {
			t.Fatal(err)
		}
		if said, err := exec.CommandContext(t.Context(), schema, file).CombinedOutput(); (err == nil) != isValid {
			t.Errorf("%s\ngave %v: %s", userData, err, said)
		}
	}
}
