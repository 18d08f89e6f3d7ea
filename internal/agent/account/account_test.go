package account

import (
	"errors"
	"os"
	"testing"
)

// test/kubernetes has the real C library ask the socket.

func TestAWritablePasswdFileGetsOneLine(t *testing.T) {
	const image = "root:x:0:0::/root:/bin/sh\naloft:x:7:7::/home/aloft:/bin/sh"
	a := Account{Root: t.TempDir(), UID: 4242, GID: 4243, Home: t.TempDir(), Shell: "/bin/sh"}
	if err := errors.Join(os.Mkdir(a.Root+"/etc", 0o755), os.WriteFile(a.Root+passwdFile, []byte(image), 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"aloft4242", ""} { // the second agent finds it done
		if name, err := a.Provide(t.Context()); name != want || err != nil {
			t.Errorf("got %q and %v, want %q", name, err, want)
		}
	}
	users, _ := os.ReadFile(a.Root + passwdFile)
	groups, _ := os.ReadFile(a.Root + groupFile)
	if string(users) != image+"\naloft4242:x:4242:4243:aloft4242:"+a.Home+":/bin/sh\n" || string(groups) != "aloft:x:4243:\n" {
		t.Errorf("the files are:\n%s\n%s", users, groups)
	}
}

func TestUsersOfADirectoryAreNotHidden(t *testing.T) {
	a := Account{Root: t.TempDir(), UID: 4242}
	err := errors.Join(os.Mkdir(a.Root+"/etc", 0o755), os.WriteFile(a.Root+"/etc/nsswitch.conf", []byte("passwd: files ldap\n"), 0o600))
	if name, failure := a.Provide(t.Context()); name != "" || errors.Join(err, failure) != nil {
		t.Errorf("got %q and %v", name, errors.Join(err, failure))
	}
}
