package egress

import (
	"net/netip"
	"testing"
)

// The addresses are only judged, and never dialled.
func TestOnlyListedAllowsPublicAddressesOnlyByName(t *testing.T) {
	p := Policy{OnlyListed: true}
	if err := p.Allow("hooks.example"); err != nil {
		t.Fatal(err)
	}
	for test, allowed := range map[[2]string]bool{
		{"Hooks.Example.", "203.0.113.9"}: true, {"other.example", "203.0.113.9"}: false, {"hooks.example", "10.0.0.9"}: false,
	} {
		if err := p.check(test[0], netip.MustParseAddr(test[1])); (err == nil) != allowed {
			t.Errorf("%v: %v", test, err)
		}
	}
}
