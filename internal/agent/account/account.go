// Package account gives a container's user a name and a home, under any user ID.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
	usualName  = "aloft"
)

// The fields of a line of /etc/passwd. A line of /etc/group starts with the same three, and ends with its members.
const (
	nameField = iota
	passwordField
	idField
	groupField
	commentField
	homeField
	shellField
	passwdFields

	membersField = 3
	groupFields  = 4
)

// entry is a line of /etc/passwd or /etc/group.
type entry []string

// Account is the user that the agent runs as.
type Account struct {
	// Root is empty, except in tests.
	Root        string
	UID, GID    int
	Home, Shell string
}

// Provide makes the system know the account, and returns its name. The name is empty if the system is left as it is.
// Where /etc/passwd may not be changed, the C library's questions are answered until ctx ends.
func (a Account) Provide(ctx context.Context) (name string, err error) {
	user, listed := a.user()
	if listed && unix.Access(user[homeField], unix.W_OK) == nil || a.hasDirectoryService() {
		return "", nil
	}
	// OpenShift's images leave the file writable for this.
	if !listed && appendEntry(a.Root+passwdFile, user) == nil {
		if group, listed := a.group(); !listed {
			_ = appendEntry(a.Root+groupFile, group) // few programs need a group's name
		}
		return user[nameField], nil
	}
	if err := a.listen(ctx); errors.Is(err, os.ErrNotExist) {
		return "", nil // this is no container of aloft's
	} else if err != nil {
		return "", fmt.Errorf("giving user %d a name: %w", a.UID, err)
	}
	return user[nameField], nil
}

// hasDirectoryService reports whether users may come from somewhere such as LDAP, which answers from the files alone would hide.
func (a Account) hasDirectoryService() bool {
	text, _ := os.ReadFile(a.Root + "/etc/nsswitch.conf")
	for line := range strings.Lines(string(text)) {
		if sources, found := strings.CutPrefix(line, "passwd:"); found {
			_, err := os.Stat(a.Root + "/var/lib/sss/pipes/nss") // Red Hat's images list sss, and have none
			return strings.Contains(sources, "ldap") || strings.Contains(sources, "winbind") || strings.Contains(sources, "sss") && err == nil
		}
	}
	return false
}

func (a Account) read(file string, fields int) (entries []entry) {
	text, _ := os.ReadFile(a.Root + file) // an image may have none
	for line := range strings.Lines(string(text)) {
		if e := strings.Split(strings.TrimRight(line, "\r\n"), ":"); len(e) == fields {
			entries = append(entries, e)
		}
	}
	return entries
}

func find(entries []entry, field int, value string) entry {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e[field] == value }); i >= 0 {
		return entries[i]
	}
	return nil
}

func freeName(entries []entry, id string) string {
	if find(entries, nameField, usualName) == nil {
		return usualName
	}
	return usualName + id
}

// user returns the account's line of /etc/passwd, or makes one up.
func (a Account) user() (_ entry, listed bool) {
	users, id := a.read(passwdFile, passwdFields), strconv.Itoa(a.UID)
	if user := find(users, idField, id); user != nil {
		return user, true
	}
	name := freeName(users, id) // git takes an author's name from the comment, and refuses an empty one
	return entry{name, "x", id, strconv.Itoa(a.GID), name, a.Home, a.Shell}, false
}

func (a Account) group() (_ entry, listed bool) {
	groups, id := a.read(groupFile, groupFields), strconv.Itoa(a.GID)
	if group := find(groups, idField, id); group != nil {
		return group, true
	}
	return entry{freeName(groups, id), "x", id, ""}, false
}

// users and groups are the files as they should be. They are read each time, as a job may add to them.
func (a Account) users() []entry {
	user, _ := a.user()
	user[homeField] = a.Home // OpenSSH looks for its files there, and not in $HOME
	return append([]entry{user}, a.read(passwdFile, passwdFields)...)
}

func (a Account) groups() []entry {
	group, _ := a.group()
	return append(a.read(groupFile, groupFields), group)
}

func appendEntry(path string, e entry) error {
	line := strings.Join(e, ":") + "\n"
	if text, _ := os.ReadFile(path); len(text) > 0 && text[len(text)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}
