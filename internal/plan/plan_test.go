package plan_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func TestRank(t *testing.T) {
	choice := func(name string, candidate int, cost float64) plan.Choice {
		return plan.Choice{
			Candidate: candidate, OnClient: name == "local", Offer: provider.Offer{Place: provider.Place{Region: name}, HourlyCost: cost},
		}
	}
	for _, test := range []struct {
		choices []plan.Choice
		ordered bool
		want    string
	}{
		{[]plan.Choice{choice("dear", 0, 2), choice("first", 1, 1), choice("second", 1, 1)}, false, "first second dear"},
		{[]plan.Choice{choice("cheap", 1, 1), choice("dear", 0, 2)}, true, "dear cheap"},
		{[]plan.Choice{choice("local", 0, 0), choice("cloud", 1, 2)}, false, "cloud"},
		{[]plan.Choice{choice("cloud", 0, 2), choice("local", 1, 0)}, true, "cloud"},
		{[]plan.Choice{choice("local", 0, 0), choice("cloud", 1, 2)}, true, "local cloud"},
	} {
		var got []string
		for _, c := range plan.Rank(test.choices, test.ordered) {
			got = append(got, c.Offer.Region)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("got %v, want %s", got, test.want)
		}
	}
}

func TestAFailureRulesOutWhatItReaches(t *testing.T) {
	offer := func(cloud, region, zone, size string) provider.Offer {
		return provider.Offer{Place: provider.Place{Provider: cloud, Region: region, Zone: zone}, InstanceType: size}
	}
	failed, spot := offer("p", "r", "z", "s"), offer("p", "r", "z", "s")
	spot.Spot = true
	offers := map[string]provider.Offer{
		"same": failed, "spot": spot, "type": offer("p", "r", "z", "S"), "zone": offer("p", "r", "Z", "s"),
		"region": offer("p", "R", "y", "s"), "provider": offer("P", "r", "z", "s"),
	}
	for reach, want := range map[provider.FailureScope]string{
		provider.ThisOffer:        "same",
		provider.ThisTypeInRegion: "same zone",
		provider.ThisTypeAnywhere: "same zone region",
		provider.ThisZone:         "same spot type",
		provider.ThisRegion:       "same spot type zone",
		provider.ThisProvider:     "same spot type zone region",
		provider.TheRequest:       "same spot type zone region provider",
	} {
		for difference, o := range offers {
			if got := len(plan.Unaffected([]plan.Choice{{Offer: o}}, failed, reach)) == 0; got != strings.Contains(want, difference) {
				t.Errorf("with reach %d, %s is ruled out: %v", reach, difference, got)
			}
		}
	}
}

func TestFitForClient(t *testing.T) {
	for script, fit := range map[string]bool{
		"pip install aptos sudoku":         true,
		"# sudo apt install x\necho hi":    true,
		"bash harmless.sh":                 true,
		"sh outer.sh":                      false,
		"cd x && sudo make install":        false,
		"/usr/bin/apt-get update":          false,
		"x=$(yum list)":                    false,
		"bash -c 'apk add git'":            false,
		"DEBIAN_FRONTEND=x\tapt install y": false,
	} {
		files := map[string]string{"harmless.sh": "sh harmless.sh", "outer.sh": "./inner", "./inner": "sudo reboot"}
		if err := plan.FitForClient(&task.Task{Setup: script}, func(name string) string { return files[name] }); (err == nil) != fit {
			t.Errorf("%q: %v", script, err)
		}
	}
}
