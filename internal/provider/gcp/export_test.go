package gcp

// These are what the tests hold the docs and the scripts to.
var (
	Needs               = needs
	InstallClosedDriver = installClosedDriver
)
