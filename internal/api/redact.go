package api

import "github.com/aloft-run/aloft/internal/provider"

// These functions leave what a user may know of where someone else's work runs: no address, namespace or account.

func redactPlace(place provider.Place) provider.Place {
	return provider.Place{Provider: place.Provider, Region: place.Region, Zone: place.Zone}
}

func redactOffer(offer provider.Offer) provider.Offer {
	offer.Place, offer.Notes, offer.Placement = redactPlace(offer.Place), nil, nil
	return offer
}
