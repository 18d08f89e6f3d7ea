package account

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

// SocketFolder is where glibc and musl look for the name service cache daemon, nscd. Whoever makes a container lets its user write there.
const SocketFolder = "/var/run/nscd"

// The requests of nscd's protocol that are answered. The C library reads the files itself after any other.
const (
	userByName   = 0
	userByID     = 1
	groupByName  = 2
	groupByID    = 3
	groupsOfUser = 15
)

const (
	protocolVersion = 2
	maxKey          = 1024
	requestTimeout  = 5 * time.Second
)

// listen answers as nscd until ctx ends, unless a real one does.
func (a Account) listen(ctx context.Context) error {
	path := a.Root + SocketFolder + "/socket"
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
		return errors.Join(errors.New("another program answers at "+path), conn.Close())
	}
	_ = os.Remove(path) // an earlier agent's
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				go a.answer(conn)
			} else if wake.After(ctx, 100*time.Millisecond) != nil {
				return
			}
		}
	}()
	return nil
}

func (a Account) answer(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	var request struct{ Version, Kind, KeySize uint32 }
	if binary.Read(conn, binary.NativeEndian, &request) != nil || request.Version != protocolVersion || request.KeySize > maxKey {
		return
	}
	key := make([]byte, request.KeySize)
	if _, err := io.ReadFull(conn, key); err == nil {
		_, _ = conn.Write(a.reply(request.Kind, strings.TrimSuffix(string(key), "\x00")))
	}
}

// reply covers every user and group: glibc stops asking for a time once a question has gone unanswered.
func (a Account) reply(kind uint32, key string) []byte {
	switch kind {
	case userByName:
		return encodeUser(find(a.users(), nameField, key))
	case userByID:
		return encodeUser(find(a.users(), idField, key))
	case groupByName:
		return encodeGroup(find(a.groups(), nameField, key))
	case groupByID:
		return encodeGroup(find(a.groups(), idField, key))
	case groupsOfUser:
		var ids []int
		for _, group := range a.groups() {
			if slices.Contains(members(group), key) {
				ids = append(ids, group.number(idField))
			}
		}
		return encode(append([]int{1, len(ids)}, ids...))
	}
	return nil
}

func (e entry) number(field int) int {
	n, _ := strconv.Atoi(e[field])
	return n
}

// size is that of a field as a C string.
func (e entry) size(field int) int { return len(e[field]) + 1 }

func members(group entry) []string {
	return strings.FieldsFunc(group[membersField], func(r rune) bool { return r == ',' })
}

func encodeUser(u entry) []byte {
	if u == nil {
		return encode(make([]int, 8))
	}
	return encode([]int{
		1, u.size(nameField), u.size(passwordField), u.number(idField), u.number(groupField),
		u.size(commentField), u.size(homeField), u.size(shellField),
	}, u[nameField], u[passwordField], u[commentField], u[homeField], u[shellField])
}

func encodeGroup(g entry) []byte {
	if g == nil {
		return encode(make([]int, 5))
	}
	names := members(g)
	numbers := []int{1, g.size(nameField), g.size(passwordField), g.number(idField), len(names)}
	for _, name := range names {
		numbers = append(numbers, len(name)+1)
	}
	return encode(numbers, append([]string{g[nameField], g[passwordField]}, names...)...)
}

// encode makes a reply: the version, then numbers of which the first says whether the entry was found, then C strings.
func encode(numbers []int, texts ...string) []byte {
	reply := binary.NativeEndian.AppendUint32(nil, protocolVersion)
	for _, n := range numbers {
		reply = binary.NativeEndian.AppendUint32(reply, uint32(n))
	}
	for _, text := range texts {
		reply = append(append(reply, text...), 0)
	}
	return reply
}
