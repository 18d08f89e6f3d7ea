package shipping

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/minihttp"
)

const (
	requestTimeout = 30 * time.Second
	maxAnswer      = 1 << 20
	// renewEvery is well within the life of any credentials that a node is lent.
	renewEvery = 4 * time.Minute
)

// client makes requests to stores, and to whatever hands out their credentials.
type client func() *minihttp.Client

func newClient(authorities func() (string, error)) client {
	return sync.OnceValue(func() *minihttp.Client {
		path, _ := authorities() // with none, each request says that it trusts nobody
		roots, _ := os.ReadFile(path)
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(roots)
		return &minihttp.Client{MaxBody: maxAnswer, Roots: trusted, UseProxy: true, KeepAlive: true}
	})
}

type request struct {
	method, url string
	headers     map[string]string
	body        []byte
}

func postJSON[T any](address string, value T) request {
	body, _ := json.Marshal(value) // plain structs always encode
	return request{"POST", address, map[string]string{"Content-Type": "application/json"}, body}
}

// withoutKeys masks a request's credentials in an answer that quotes them.
func (r request) withoutKeys(answer string) string {
	const shortestKey = 8 // which spares the names of schemes, such as Bearer
	for name, value := range r.headers {
		for word := range strings.FieldsSeq(value) {
			if len(word) >= shortestKey && name != "Content-Type" && name != "X-Amz-Target" {
				answer = strings.ReplaceAll(answer, word, "***")
			}
		}
	}
	return answer
}

// refusal is an answer other than success.
type refusal struct{ host, status, body string }

func (r *refusal) Error() string {
	return fmt.Sprintf("%s answered %s: %.300s", r.host, r.status, strings.Join(strings.Fields(r.body), " "))
}

func isRefusal(err error, kind string) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && strings.Contains(r.body, kind)
}

func (c client) do(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	address, err := url.Parse(r.url)
	if err != nil {
		return nil, errors.New("its address is not a valid URL")
	}
	res, err := c().Do(ctx, minihttp.Request{Method: r.method, URL: r.url, Headers: r.headers, Body: r.body})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address.Host, err)
	}
	if !res.OK() {
		return nil, &refusal{address.Host, res.Status, r.withoutKeys(string(res.Body))}
	}
	return res.Body, nil
}

// ask is do for an answer in JSON.
func ask[Res any](ctx context.Context, c client, r request) (answer Res, err error) {
	body, err := c.do(ctx, r)
	if err == nil && len(body) > 0 && json.Unmarshal(body, &answer) != nil {
		err = errors.New("its answer is not JSON; check the endpoint")
	}
	return answer, err
}

// renewing keeps the credentials that fetch returns for a while.
func renewing[T any](fetch func(context.Context) (T, error)) func(context.Context) (T, error) {
	var (
		mu      sync.Mutex
		kept    T
		fetched time.Time
	)
	return func(ctx context.Context) (_ T, err error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(fetched) > renewEvery {
			if kept, err = fetch(ctx); err == nil {
				fetched = time.Now()
			}
		}
		return kept, err
	}
}
