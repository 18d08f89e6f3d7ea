package aws

import "github.com/aloft-run/aloft/internal/catalog"

// rules reads a list whose zones are ids, such as use1-az2: the names differ from account to account.
func rules() catalog.Rules {
	return catalog.Rules{
		Cloud:   "aws",
		General: catalog.Families("m6i.", "m6id.", "m7i.", "r6i.", "r6id.", "r7i.", "c6i.", "c6id.", "c7i."),
		Default: catalog.WithoutAccelerator(catalog.Size{CPUs: 8, MemoryPerCPU: 4}),
	}
}
