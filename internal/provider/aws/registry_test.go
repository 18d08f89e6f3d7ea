package aws_test

import (
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func onlyECRGetsALogin(in *vmtest.InProcess, _ *proxy) {
	vmtest.CheckRegistry(in.T, in.Command().Provider, "AWS", "123456789012.dkr.ecr.us-west-2.amazonaws.com")
}
