package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/task"
)

// unreadLists says in one line which clouds have no prices, as being offline is the same news for all.
func unreadLists(lists []api.PriceListState) error {
	var clouds []string
	var first string
	for _, list := range lists {
		if list.Problem != "" {
			clouds, first = append(clouds, list.Cloud), cmp.Or(first, list.Problem)
		}
	}
	if len(clouds) == 0 {
		return nil
	}
	if len(clouds) > 1 {
		return fmt.Errorf("the prices of %s could not be read. %s: %s", strings.Join(clouds, ", "), clouds[0], first)
	}
	return errors.New(clouds[0] + ": " + first)
}

func (a *app) printPrices(found api.GPUPrices, req api.GPURequest, verbose bool) {
	switch {
	case len(found.Prices) == 0:
		a.out.Printf("%s\n", nothingSold(found, req))
	case req.Name == "" && !verbose && !req.AllRegions:
		a.printQuantities(found.Prices)
	default:
		a.printPriceTable(found.Prices)
	}
	for _, list := range found.Lists {
		for _, note := range list.Notes {
			a.notes().Warnf("%s", note)
		}
	}
}

func nothingSold(found api.GPUPrices, req api.GPURequest) string {
	subject, wanted := "No cloud lists", cmp.Or(task.Accelerator{Name: req.Name, Count: req.Count}.String(), req.Name, "an accelerator")
	if req.Cloud != "" {
		subject = found.Lists[0].Cloud + " does not list"
	}
	if req.Region != "" {
		wanted += " in " + req.Region
	}
	if len(found.Near) > 0 {
		wanted += "; try " + strings.Join(found.Near[:min(len(found.Near), 8)], ", ")
	}
	return ui.Printable(subject + " " + wanted + ".")
}

// printQuantities gives a line to each GPU, and to each generation of TPU.
func (a *app) printQuantities(prices []api.GPUPrice) {
	type summary struct {
		name, cloud string
		counts      []float64
		each        float64
	}
	var gpus []*summary
	var tpus []string
	for _, p := range prices {
		name := p.Accelerator.Name
		if accelerator.IsTPU(name) {
			if generation := name[:max(strings.LastIndexByte(name, '-'), 0)]; !slices.Contains(tpus, generation) {
				tpus = append(tpus, generation)
			}
			continue
		}
		if len(gpus) == 0 || !strings.EqualFold(gpus[len(gpus)-1].name, name) {
			gpus = append(gpus, &summary{name: name})
		}
		s := gpus[len(gpus)-1]
		s.counts = append(s.counts, p.Accelerator.Count)
		if each := p.HourlyCost / p.Accelerator.Count; each > 0 && (s.each == 0 || each < s.each) {
			s.each, s.cloud = each, p.Cloud
		}
	}
	table := ui.NewTable(ui.Texts("GPU", "AVAILABLE_QUANTITIES", "LOWEST_PRICE_PER_GPU", "ON")...)
	for _, s := range gpus {
		counts := strings.ReplaceAll(strings.Trim(fmt.Sprint(slices.Compact(s.counts)), "[]"), " ", ", ")
		table.Add(ui.Texts(s.name, counts, dollars(s.each), s.cloud)...)
	}
	a.out.Table(table)
	if len(tpus) > 0 {
		a.out.Printf("TPUs: %s\n", ui.Printable(strings.Join(tpus, ", ")))
	}
	a.printNotes([]string{fmt.Sprintf("`%s gpus list NAME` compares the machines that have one.", a.program)})
}

func (a *app) printPriceTable(prices []api.GPUPrice) {
	table := ui.NewTable(ui.Texts("GPU", "QTY", "CLOUD", "INSTANCE_TYPE", "DEVICE_MEM", "vCPUs", "HOST_MEM", "HOURLY_PRICE",
		"HOURLY_SPOT_PRICE", "REGION")...)
	table.Spare("HOST_MEM", "DEVICE_MEM", "vCPUs")
	for _, p := range prices {
		table.Add(ui.Texts(p.Accelerator.Name, task.FormatNumber(p.Accelerator.Count), p.Cloud, p.InstanceType, gigabytes(p.DeviceMemoryGB),
			task.FormatNumber(p.CPUs), gigabytes(p.MemoryGB), dollars(p.HourlyCost), dollars(p.SpotHourlyCost), p.Region)...)
	}
	a.out.Table(table)
}

func dollars(price float64) string {
	if price == 0 {
		return ""
	}
	return fmt.Sprintf("$%.3f", price)
}

func gigabytes(size float64) string {
	if size == 0 {
		return ""
	}
	return fmt.Sprintf("%.0fGB", size)
}
