package vast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/containernode"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// defaultImage is SkyPilot's too, so tasks find the same programs.
	defaultImage = "vastai/base:0.0.2"
	// maxHosts bounds the hosts that one create tries. Vast takes a request only every few seconds.
	maxHosts = 25
)

var errTaken = errors.New("the host was taken")

type rental struct {
	Label   string  `json:"label"`
	Image   string  `json:"image"`
	Login   string  `json:"image_login,omitempty"`
	DiskGB  int     `json:"disk"`
	Bid     float64 `json:"price,omitempty"`
	RunType string  `json:"runtype"`
	// Entrypoint is what this field means with the run type args.
	Entrypoint string            `json:"onstart"`
	Args       []string          `json:"args"`
	Env        map[string]string `json:"env"`
	// OrCancel keeps an instance that cannot start now from starting, and being billed, later.
	OrCancel   bool   `json:"cancel_unavail"`
	User       string `json:"user,omitempty"`
	PythonUTF8 bool   `json:"python_utf8,omitempty"`
	LangUTF8   bool   `json:"lang_utf8,omitempty"`

	password string
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	container, err := vm.ContainerOf(ctx, c.env, order)
	if err != nil {
		return nil, err
	}
	wanted := rental{
		Image: cmp.Or(container.Image, defaultImage), DiskGB: order.DiskGB, OrCancel: true, Env: map[string]string{},
		RunType: "args", Entrypoint: containernode.Shell, Args: []string{"-c", container.Script},
		User: c.settings.user, PythonUTF8: c.settings.pythonUTF8, LangUTF8: c.settings.langUTF8,
	}
	maps.Copy(wanted.Env, c.settings.env)
	if order.Ref.Launch != "" {
		wanted.Env[vm.LaunchVariable] = order.Ref.Launch
	}
	for _, port := range container.Ports {
		wanted.Env[fmt.Sprintf("-p %d:%[1]d", port)] = "1"
	}
	if login := container.Login; login != nil {
		words := []string{"-u", login.Username, "-p", login.Password, cmp.Or(login.Server, "docker.io")}
		if wanted.Login, wanted.password = strings.Join(words, " "), login.Password; len(strings.Fields(wanted.Login)) != len(words) {
			return nil, provider.Errorf(provider.ThisProvider, "it takes no registry login that is empty or has spaces in it; use a token")
		}
	}
	return func(ctx context.Context, name string) error {
		wanted.Label = name
		return c.rentCheapest(ctx, order, wanted)
	}, nil
}

// rentCheapest searches afresh, and takes no host that costs more than the plan said.
func (c *cloud) rentCheapest(ctx context.Context, order vm.Order, wanted rental) error {
	least, err := parseSize(order.Offer.InstanceType)
	if err != nil {
		return &provider.Error{Scope: provider.ThisOffer, Err: err}
	}
	want, planned := order.Request.Resources, order.Offer.HourlyCost
	var tried []int64
	for range maxHosts {
		asks, err := c.find(ctx, c.searchFor(want, order.Ref.Region, least.grownTo(want)), want)
		if err != nil { // nothing has been rented
			return provider.WithDefaultScope(provider.ThisOffer, err)
		}
		asks = slices.DeleteFunc(asks, func(a ask) bool { return slices.Contains(tried, a.ID) })
		if len(asks) == 0 {
			break
		} else if asks[0].price > planned {
			return provider.Errorf(provider.ThisOffer, "the cheapest such host now costs $%.3f an hour, and the plan said $%.3f",
				asks[0].price, planned)
		}
		// Launches that run at once would all ask for the same host, so after a loss each picks for itself.
		host := asks[0]
		if len(tried) > 0 {
			affordable := slices.DeleteFunc(asks, func(a ask) bool { return a.price > planned })
			host = affordable[rand.N(len(affordable))] //nolint:gosec // it need not be secret
		}
		if err := c.rent(ctx, order.Ref, host, wanted); !errors.Is(err, errTaken) {
			return err
		}
		tried = append(tried, host.ID)
	}
	return provider.Errorf(provider.ThisOffer, "every such host has been taken since the plan was made")
}

func (c *cloud) rent(ctx context.Context, ref provider.Ref, host ask, wanted rental) error {
	wanted.Bid = host.bid
	reply, err := rest.Do[struct {
		outcome
		Instance rest.Text `json:"new_contract"`
	}](ctx, &c.Client, rest.Request{
		Method: http.MethodPut, Path: rest.Path("v0", "asks", strconv.FormatInt(host.ID, 10), ""),
		Body: wanted, Once: true, Secret: wanted.password,
	})
	switch status := rest.StatusOf(err); {
	case status == http.StatusNotFound, status == http.StatusGone, status/100 == 4 && rest.Failure(err).Mentions("no_such_ask"):
		return errTaken
	case err != nil || !reply.failed():
		return err
	case reply.Instance == "":
		return errTaken
	}
	// A bid that has just been beaten leaves an instance, which would start when the other bid ends.
	return cmp.Or(vm.Discard(ctx, c, ref, vm.Machine{ID: string(reply.Instance), Name: wanted.Label}), errTaken)
}
