package catalog

import (
	"path"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// ForController returns what lets aloft on another machine read a cloud's prices from where this one does:
// variables, and files by their paths there, relative to its working folder, and here.
func ForController(vars environ.Vars, cloud string) (environ.Vars, map[string]string) {
	const folder = "catalog"
	switch {
	case vars[dirVar] != "":
		return environ.Vars{dirVar: folder}, map[string]string{
			path.Join(folder, cloud, fileName): filepath.Join(vars.ExpandHome(vars[dirVar]), cloud, fileName),
		}
	case vars[mirrorVar] != "":
		return environ.Vars{mirrorVar: vars[mirrorVar]}, nil
	}
	return nil, nil
}
