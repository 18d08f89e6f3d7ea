package mamba

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
)

// Everything that is downloaded is installed by micromamba, which is one file.
const (
	mambaRelease  = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-"
	maxMambaBytes = 100 << 20
	// stallTimeout ends a download from which nothing comes, while a slow one goes on.
	stallTimeout = time.Minute
)

// mambaBuild returns conda's name for this platform, and the checksum of the release for it if one is pinned.
func mambaBuild() (platform, checksum string) {
	switch runtime.GOOS + "/" + runtime.GOARCH {
	case "linux/amd64":
		return "linux-64", "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3"
	case "linux/arm64":
		return "linux-aarch64", "9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7"
	case "darwin/arm64":
		return "osx-arm64", ""
	}
	return "osx-64", ""
}

// Authorities returns a file of the certificates to trust: the machine's, or
// Mozilla's on an image that has none.
func (in Installer) Authorities() (string, error) {
	own := filepath.Join(in.Cache, "authorities.pem")
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", own,
	} {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			return path, nil
		}
	}
	var roots bytes.Buffer
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return own, errors.Join(os.MkdirAll(in.Cache, 0o755), atomicfile.Write(own, roots.Bytes(), 0o644))
}

// fetchMamba downloads micromamba unless it is cached, and checks it against
// the checksum in its address, the pinned one, or the one published beside it.
func (in Installer) fetchMamba(ctx context.Context, authorities string) (string, error) {
	platform, pinned := mambaBuild()
	path := filepath.Join(in.Cache, "micromamba")
	if in.Shared != "" {
		path = filepath.Join(in.Shared, "micromamba-"+platform)
	}
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	address, stated, _ := strings.Cut(cmp.Or(in.URL, mambaRelease+"{platform}"), "#sha256=")
	address = strings.ReplaceAll(address, "{platform}", platform)

	want := cmp.Or(stated, pinned)
	if want == "" {
		var published strings.Builder
		if err := download(ctx, address+".sha256", authorities, &published); err != nil {
			return "", err
		}
		want = strings.TrimSpace(published.String())
	}
	return path, downloadProgram(ctx, address, authorities, want, path)
}

// downloadProgram puts a program at path only if it has the checksum. It is summed while it is written, as each takes a while.
func downloadProgram(ctx context.Context, address, authorities, checksum, path string) error {
	received, sender := io.Pipe()
	defer received.Close()
	verdict := make(chan error, 1)
	go func() {
		hash := sha256.New()
		err := download(ctx, address, authorities, io.MultiWriter(sender, hash))
		if sum := hex.EncodeToString(hash.Sum(nil)); err == nil && !strings.EqualFold(sum, checksum) {
			err = fmt.Errorf("the micromamba that was downloaded has the checksum %s, not %.64s; "+
				"for another version, end tools.micromamba_url with #sha256=CHECKSUM", sum, checksum)
		}
		verdict <- err
		sender.CloseWithError(err)
	}()
	err := atomicfile.Copy(path, received, 0o755)
	select {
	case failure := <-verdict:
		return cmp.Or(failure, err)
	default:
		return err
	}
}

func download(ctx context.Context, address, authorities string, to io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("tools.micromamba_url is not a valid URL")
	}
	trusted := x509.NewCertPool()
	roots, _ := os.ReadFile(authorities)
	trusted.AppendCertsFromPEM(roots)
	client := http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dial, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{RootCAs: trusted}, TLSHandshakeTimeout: connectTimeout,
	}}
	res, err := client.Do(req)
	if err != nil {
		return fmt.Errorf("downloading %s: %w", req.URL.Redacted(), errors.Unwrap(err))
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("downloading %s: %s", req.URL.Redacted(), res.Status)
	}
	if _, err := io.Copy(to, io.LimitReader(res.Body, maxMambaBytes)); err != nil {
		return fmt.Errorf("downloading %s: %w", req.URL.Redacted(), err)
	}
	return nil
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return stallConn{conn}, nil
}

// stallConn fails a read that gets nothing within stallTimeout.
type stallConn struct{ net.Conn }

func (c stallConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
