// Package resttest is what the fakes of the REST clouds share: the state behind an API, and tests of how it is read.
package resttest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

// The API keys that a fake takes: two of one account, and one of an account that has nothing.
const (
	Key          = "hunter2-first"
	RotatedKey   = "hunter2-second"
	StrangersKey = "hunter2-stranger"
)

// Fields is a JSON object, under the names that the vendor gives them.
type Fields = map[string]any

// Raw is a reply that is sent as it is, and not as JSON.
type Raw string

// Fleet is an account. It implements vmtest.Fake. Handlers run one at a time, and may use its fields.
type Fleet struct {
	*vmtest.World
	T        *testing.T
	Dialect  Dialect
	Machines []*Machine
	// Objects are all else that can be made, such as keys.
	Objects []*Object
	// Frozen refuses to delete machines.
	Frozen bool
	// AfterReply, if set, runs once each reply has been written, before the next request is served.
	AfterReply func(reply string)
	// Unchecked means that requests and replies are not held to the vendor's spec.
	Unchecked bool
	// Throttled counts the requests that were over a rate.
	Throttled int

	mu      sync.Mutex
	mux     http.ServeMux
	soldOut map[string]bool
	serial  int
	// limits is zero, unless time is simulated.
	limits Limits
	served map[Rate][]time.Time
}

// Dialect is what the shared code must know of an API.
type Dialect struct {
	// On and Off are its words for those states.
	On, Off string
	// Create is the end of the path to which a machine is posted.
	Create string
	// IsCreate takes its place, for an API whose creates are of another form.
	IsCreate func(*http.Request) bool
	// Header takes the bare key. If it is empty, the key is a bearer token.
	Header string
	// Spec, if set, is what every request and reply is checked against.
	Spec *APISpec
	// Error, if set, is the body of a refusal.
	Error func(status int, message string) any
	// LongestName, if set, limits the field NameField of a create.
	LongestName int
	NameField   string
	Limits      Limits
}

// Machine is a machine in the account. One that was planted has no VM.
type Machine struct {
	ID, Name, Region, Status string
	// Asked is the request that made it.
	Asked Fields
	vm    *vmtest.VM
	// made is zero for a machine that was planted.
	made    time.Time
	booting bool
}

// Object is anything but a machine.
type Object struct {
	Kind, ID, Name string
	Asked          Fields
}

// NewFleet makes an account that has some machines and a key of its owner's, so that aloft's come on a later page.
func NewFleet(t *testing.T, w *vmtest.World, dialect Dialect) *Fleet {
	f := &Fleet{World: w, T: t, Dialect: dialect, soldOut: map[string]bool{}, served: map[Rate][]time.Time{}}
	if f.IsSimulated() {
		f.limits = dialect.Limits
	}
	for i := range 3 {
		f.Plant(fmt.Sprint("own-", i), "", dialect.On)
	}
	f.Add("key", "own-key", Fields{"public_key": "ssh-ed25519 AAAA own"})
	return f
}

// Refuse returns the status and reply for an error, in the API's own shape.
func (f *Fleet) Refuse(status int, message string) (int, any) {
	if f.Dialect.Error != nil {
		return status, f.Dialect.Error(status, message)
	}
	return status, Fields{"message": message}
}

// Request is what a handler is given.
type Request struct {
	*http.Request
	Body Fields
}

// Text returns the value at a path of keys and indexes, as it prints. It is empty if there is none.
func Text(value any, path ...string) string {
	for _, step := range path {
		if list, ok := value.([]any); ok {
			i, _ := strconv.Atoi(step)
			value = append(slices.Clip(list), nil)[min(i, len(list))]
		} else {
			object, _ := value.(Fields)
			value = object[step]
		}
	}
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

// Handle serves a pattern to whoever has a key.
func (f *Fleet) Handle(pattern string, handle func(Request) (status int, reply any)) {
	f.HandleAnyone(pattern, func(r Request) (int, any) {
		key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if f.Dialect.Header != "" {
			key = r.Header.Get(f.Dialect.Header)
		}
		// A token may have more after the key that it was given for.
		switch key, _, _ = strings.Cut(key, "."); key {
		case Key, RotatedKey:
		case StrangersKey:
			machines, objects := f.Machines, f.Objects
			f.Machines, f.Objects = nil, nil
			defer func() { f.Machines, f.Objects = machines, objects }()
		default:
			return f.Refuse(http.StatusUnauthorized, key+" is not a key")
		}
		return handle(r)
	})
}

// HandleAnyone serves a pattern without asking for a key.
func (f *Fleet) HandleAnyone(pattern string, handle func(Request) (status int, reply any)) {
	f.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		req := Request{Request: r}
		body, _ := io.ReadAll(r.Body) // a client that has left sends no more
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Header.Get("Content-Type") == "application/json" && len(body) > 0 {
			if err := json.Unmarshal(body, &req.Body); err != nil {
				f.T.Errorf("%s: %v", pattern, err)
			}
		}
		var answer []byte
		defer func() { _, _ = w.Write(answer) }() // not under the lock, as a pipe has no buffer
		f.mu.Lock()
		defer f.mu.Unlock()
		status, reply := f.withinLimits(w, req, handle)
		text, _ := json.Marshal(reply) // handlers reply with plain values
		if raw, isRaw := reply.(Raw); isRaw {
			text = []byte(raw)
		}
		if spec := f.Dialect.Spec; spec != nil && !f.Unchecked && status != http.StatusTooManyRequests {
			for _, problem := range spec.Check(r, body, status, text) {
				f.T.Errorf("against %s: %s", spec.File, problem)
			}
		}
		w.WriteHeader(status)
		answer = text
		if f.AfterReply != nil {
			f.AfterReply(string(text))
		}
	})
}

// Start serves the API and returns its URL. A request for anything else fails the test.
func (f *Fleet) Start() string {
	f.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		f.T.Errorf("the API has no %s %s", r.Method, r.URL)
		w.WriteHeader(http.StatusBadRequest)
	})
	return f.Serve(&f.mux)
}

// Look runs a test's own code while no handler does.
func (f *Fleet) Look(look func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	look()
}

// Expect fails the test unless a request has values at dotted paths.
func (f *Fleet) Expect(body Fields, values map[string]string) {
	f.T.Helper()
	for path, want := range values {
		if got := Text(body, strings.Split(path, ".")...); got != want {
			f.T.Errorf("%s is %q, want %q", path, got, want)
		}
	}
}

// Page returns the items of a page that counts from 1, and whether more follow.
func Page[T any](items []T, number string, render func(T) Fields) (page []Fields, more bool) {
	return pageOf(2, items, number, render)
}

// PageIn is Page, but in simulated time its pages are as long as a real API's, since each counts towards a rate.
func PageIn[T any](f *Fleet, items []T, number string, render func(T) Fields) (page []Fields, more bool) {
	if f.IsSimulated() {
		return pageOf(100, items, number, render)
	}
	return Page(items, number, render)
}

func pageOf[T any](size int, items []T, number string, render func(T) Fields) (page []Fields, more bool) {
	n, _ := strconv.Atoi(number)
	first := min(max(n-1, 0)*size, len(items))
	return All(items[first:min(first+size, len(items))], render), first+size < len(items)
}

// All renders a list, which is never null.
func All[T any](items []T, render func(T) Fields) []Fields {
	rendered := []Fields{}
	for _, item := range items {
		rendered = append(rendered, render(item))
	}
	return rendered
}

func (f *Fleet) nextID() string {
	f.serial++
	return strconv.Itoa(1000 + f.serial)
}

// Plant lists a machine that does not run.
func (f *Fleet) Plant(name, region, status string) *Machine {
	m := &Machine{ID: f.nextID(), Name: name, Region: region, Status: status}
	f.Machines = append(f.Machines, m)
	return m
}

// Rent boots a machine.
func (f *Fleet) Rent(name, region, user, publicKey string, asked Fields) *Machine {
	m := f.Plant(name, region, f.Dialect.On)
	m.Asked, m.made = asked, time.Now()
	if !f.IsSimulated() {
		m.vm = f.Boot(user, publicKey)
	} else if f.limits.Boot > 0 {
		m.booting, m.Status = true, f.limits.Booting
	}
	return m
}

// Addresses are empty for a machine that was planted.
func (m *Machine) Addresses() (public, private string) {
	if m.made.IsZero() {
		return "", ""
	} else if m.vm == nil { // time is simulated
		return "198.51.100.2", "192.0.2.2"
	}
	return m.vm.PublicIP(), m.vm.PrivateIP()
}

// Act starts, stops or deletes the machine with an id or a name, and returns the status and reply for that.
func (f *Fleet) Act(action, id string) (int, any) {
	i := slices.IndexFunc(f.Machines, func(m *Machine) bool { return m.ID == id || m.Name == id })
	if i < 0 {
		return f.Refuse(http.StatusNotFound, "no such machine")
	}
	switch m := f.Machines[i]; action {
	case "start":
		if m.vm != nil {
			m.vm.On()
		}
		m.Status = f.Dialect.On
	case "stop":
		if m.vm != nil {
			m.vm.Off()
		}
		m.Status = f.Dialect.Off
	case "delete":
		if f.Frozen || m.booting {
			return f.Refuse(http.StatusBadRequest, "the machine is locked")
		}
		f.Machines = slices.Delete(f.Machines, i, i+1)
		if m.vm != nil {
			m.vm.Off()
		}
	default:
		f.T.Errorf("the API has no action %q", action)
	}
	return http.StatusOK, Fields{}
}

// Add makes an object.
func (f *Fleet) Add(kind, name string, asked Fields) *Object {
	o := &Object{Kind: kind, ID: f.nextID(), Name: name, Asked: asked}
	f.Objects = append(f.Objects, o)
	return o
}

// Of lists the objects of a kind.
func (f *Fleet) Of(kind string) []*Object {
	return slices.DeleteFunc(slices.Clone(f.Objects), func(o *Object) bool { return o.Kind != kind })
}

// Find returns the object with an id or a name, or nil.
func (f *Fleet) Find(kind, id string) *Object {
	for _, o := range f.Of(kind) {
		if o.ID == id || o.Name == id {
			return o
		}
	}
	return nil
}

// PublicKey returns the text of the key with an id or a name, which must exist.
func (f *Fleet) PublicKey(id string) string {
	key := f.Find("key", id)
	if key == nil {
		f.T.Errorf("there is no key %q", id)
		return ""
	}
	return Text(key.Asked, "public_key")
}

// RenderKey writes a key as most APIs do.
func RenderKey(o *Object) Fields {
	return Fields{"id": json.Number(o.ID), "name": o.Name, "public_key": Text(o.Asked, "public_key") + " " + o.Name}
}

// AddKey is the handler for a key as most APIs take it.
func (f *Fleet) AddKey(r Request) (int, any) {
	if f.Find("key", Text(r.Body, "name")) != nil {
		return f.Refuse(http.StatusBadRequest, "the name is taken")
	}
	return http.StatusCreated, RenderKey(f.Add("key", Text(r.Body, "name"), r.Body))
}

// RenameKey gives a key the name in a request, and returns the status and reply for that.
func (f *Fleet) RenameKey(id string, r Request) (int, any) {
	key := f.Find("key", id)
	if key == nil {
		return f.Refuse(http.StatusNotFound, "no such key")
	}
	key.Name = Text(r.Body, "name")
	return http.StatusOK, RenderKey(key)
}

// Drop deletes an object, and returns the status and reply for that.
func (f *Fleet) Drop(kind, id string) (int, any) {
	doomed := f.Find(kind, id)
	if doomed == nil {
		return f.Refuse(http.StatusNotFound, "no such "+kind)
	}
	f.Objects = slices.DeleteFunc(f.Objects, func(o *Object) bool { return o == doomed })
	return http.StatusOK, Fields{}
}

// InStock reports whether a region has not been sold out.
func (f *Fleet) InStock(region string) bool { return !f.soldOut[region] }

// SellOut implements vmtest.Fake.
func (f *Fleet) SellOut(region string) { f.Look(func() { f.soldOut[region] = true }) }

// Lose implements vmtest.Fake.
func (f *Fleet) Lose(name string) { f.Look(func() { f.Act("delete", name) }) }

// IsCreate implements vmtest.Fake.
func (f *Fleet) IsCreate(r *http.Request) bool {
	if f.Dialect.IsCreate != nil {
		return f.Dialect.IsCreate(r)
	}
	return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, f.Dialect.Create)
}

// Running implements vmtest.Fake.
func (f *Fleet) Running() (count int) {
	f.Look(func() {
		for _, m := range f.Machines {
			if !m.made.IsZero() && m.Status == f.Dialect.On {
				count++
			}
		}
	})
	return count
}

// Leftovers implements vmtest.Fake. It also fails the test if anything of the owner's is gone.
func (f *Fleet) Leftovers() (left []string) {
	f.Look(func() {
		for _, m := range f.Machines {
			left = append(left, "machine "+m.Name)
		}
		for _, o := range f.Objects {
			left = append(left, o.Kind+" "+o.Name)
		}
	})
	for _, own := range []string{"machine own-0", "machine own-1", "machine own-2", "key own-key"} {
		if !slices.Contains(left, own) {
			f.T.Errorf("the account has lost its %s", own)
		}
	}
	return slices.DeleteFunc(left, func(object string) bool { return strings.Contains(object, " own-") })
}
