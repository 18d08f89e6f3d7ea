package shipping

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	requestTimeout = 30 * time.Second
	maxAnswer      = 1 << 20
	// renewEvery is well within the life of any credentials that a node is lent.
	renewEvery = 4 * time.Minute
)

// client makes requests to stores, and to whatever hands out their credentials.
type client func() *http.Client

func newClient(authorities func() (string, error)) client {
	return sync.OnceValue(func() *http.Client {
		path, _ := authorities() // with none, each request says that it trusts nobody
		roots, _ := os.ReadFile(path)
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM(roots)
		return &http.Client{
			Transport: &http.Transport{
				Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: trusted}, IdleConnTimeout: time.Minute,
			},
			// A redirect turns a POST into a GET, whose success would pass for a delivery.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
	})
}

type request struct {
	method, url string
	headers     map[string]string
	body        []byte
}

func postJSON[T any](url string, value T) request {
	body, _ := json.Marshal(value) // plain structs always encode
	return request{http.MethodPost, url, map[string]string{"Content-Type": "application/json"}, body}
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
	req, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(r.body))
	if err != nil {
		return nil, errors.New("its address is not a valid URL")
	}
	for name, value := range r.headers {
		req.Header.Set(name, value)
	}
	res, err := c().Do(req)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", req.URL.Host, errors.Unwrap(err))
	}
	defer res.Body.Close()
	body, err := io.ReadAll(io.LimitReader(res.Body, maxAnswer))
	if res.StatusCode/100 != 2 {
		return nil, &refusal{req.URL.Host, res.Status, r.withoutKeys(string(body))}
	}
	return body, err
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
