package door

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/sshd"
	"github.com/aloft-run/aloft/internal/wire"
)

// Gate is the door of a login host. It listens on no port, and returns when its standard input ends or its client falls silent.
func Gate(ctx context.Context, dir nodedir.Dir) error {
	host, err := wire.GateKey().Signer()
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(host)
	mux := wire.Mux{"session": func(_ context.Context, offered ssh.NewChannel) { serveSession(dir, offered) }, "direct-tcpip": sshd.ServeTCP}
	wire.ReadFolder.Handle(mux, readFolder)

	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(far, struct{ io.Reader }{os.Stdin})
		_ = far.Close()
	}()
	serveConn(ctx, stdio{near}, config, mux)
	return nil
}

// stdio reads through a pipe, since closing the standard input would not end a read of it.
type stdio struct{ net.Conn }

func (stdio) Write(p []byte) (int, error) { return os.Stdout.Write(p) }

// readFolder lists the folder before it opens anything, which makes NFS drop what it remembers of files that were missing.
func readFolder(_ context.Context, path string) (map[string][]byte, error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		if text, err := readEnd(filepath.Join(path, entry.Name())); err == nil {
			files[entry.Name()] = text
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

func readEnd(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_, _ = file.Seek(-wire.MaxFolderFile, io.SeekEnd) // it fails for a shorter file, which is then read whole
	return io.ReadAll(io.LimitReader(file, wire.MaxFolderFile))
}
