package ibm

import "github.com/aloft-run/aloft/internal/catalog"

func rules() catalog.Rules {
	return catalog.Rules{
		Cloud: name, General: catalog.Families("bx2-"), Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 8, MemoryGB: 32}),
	}
}
