// Package accelerator names devices the way task files do.
package accelerator

import "strings"

// Name turns a product name, as a driver or a node label gives it, into the name that tasks use.
func Name(product string) string {
	tokens := strings.FieldsFunc(product, func(r rune) bool { return strings.ContainsRune("-_ ", r) })
	for _, token := range tokens {
		if strings.ContainsAny(token, "0123456789") {
			return strings.ToUpper(token)
		}
	}
	return product
}

// Matches reports whether a device, given by its name or its product name, satisfies a request.
func Matches(request, device string) bool {
	return strings.EqualFold(request, device) || strings.EqualFold(request, Name(device))
}
