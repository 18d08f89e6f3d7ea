package cli

import (
	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
)

func (a *app) rotateKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate-key",
		Short: "Encrypt all stored secrets, uploads and logs with a new key",
		Long: "Encrypt all stored secrets, uploads and logs with a new key, while the servers and their work go on. " +
			"If the key is in secret.key, the command makes the new one. Otherwise restart each server first, with the new key in " +
			"ALOFT_SECRET_KEY and the present one in ALOFT_PREVIOUS_SECRET_KEY. It is safe to interrupt, and to run again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			call, err := a.accountCall()
			if err != nil {
				return err
			}
			done, err := a.api.RotateKey(cmd.Context(), call, api.None{}, a.progress())
			if err != nil {
				return err
			}
			if done.Unreadable > 0 {
				a.console.Err.Printf("Damaged values, which no key opens, were left as they are: %d.\n", done.Unreadable)
			}
			if done.KeyFile != "" {
				a.out.Printf("Everything is encrypted with the new key. Back up %s again.\n", done.KeyFile)
			} else {
				a.out.Printf("Everything is encrypted with the new key. The servers no longer need ALOFT_PREVIOUS_SECRET_KEY.\n")
			}
			return nil
		},
	}
}
