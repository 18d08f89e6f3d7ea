package client

import (
	"net/http"
	"sync"

	"github.com/aloft-run/aloft/internal/api"
)

// Pool keeps connections to servers alive from one client to the next. A nil Pool keeps none.
type Pool struct {
	byLogin sync.Map
}

// New is the function New, for a client that shares its connections.
func (p *Pool) New(login Login) (*Client, error) {
	if p == nil {
		return New(login)
	}
	shared, known := p.byLogin.Load(login)
	if !known {
		first, err := New(login)
		if err != nil {
			return nil, err
		}
		shared, _ = p.byLogin.LoadOrStore(login, first.http)
	}
	return &Client{login: login, http: shared.(*http.Client), nodes: map[string]api.Node{}, pooled: true}, nil
}
