package azure

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

// meter is one row of the Retail Prices API.
type meter struct {
	ArmRegionName, SKUName, ProductName string
	RetailPrice                         float64
}

// currentPrice asks the Retail Prices API, which takes no credentials. Of several meters that fit, it takes the dearest.
func (c *cloud) currentPrice(ctx context.Context, m catalog.Machine) (price float64, _ error) {
	meters, err := c.meters.Get(m.InstanceType, func() ([]meter, error) {
		api := &rest.Client{
			HTTP: func() *http.Client { return c.http }, Base: cmp.Or(c.env.Vars["ALOFT_AZURE_PRICES_URL"], "https://prices.azure.com"),
		}
		filter, read := "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armSkuName eq "+quoted(m.InstanceType), 0
		return rest.Pages(func(int) ([]meter, bool, error) {
			page, err := rest.Get[struct {
				Items        []meter
				NextPageLink string
			}](ctx, api, "/api/retail/prices", url.Values{"$filter": {filter}, "$skip": {strconv.Itoa(read)}})
			read += len(page.Items)
			return page.Items, page.NextPageLink != "", err
		})
	})
	for _, one := range meters {
		isLinux := !strings.Contains(one.ProductName, " Win") && !strings.Contains(one.ProductName, "Cloud")
		isSpot := strings.Contains(one.SKUName, "Spot")
		if one.ArmRegionName == m.Region && isLinux && isSpot == m.Spot && !strings.Contains(one.SKUName, "Low Priority") {
			price = max(price, one.RetailPrice)
		}
	}
	return price, err
}
