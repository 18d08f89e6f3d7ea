package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

// onServer makes a command of something that only a server has.
func (a *app) onServer(run func(ctx context.Context, call api.Call, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		call, err := a.accountCall()
		if err != nil {
			return err
		} else if a.session.Remote == nil {
			return fmt.Errorf("`%s` needs a server; `%[2]s api start` starts one, and `%[2]s api login` signs in to one",
				cmd.CommandPath(), a.program)
		}
		return run(cmd.Context(), call, args)
	}
}

func roleFlag(cmd *cobra.Command, role *auth.Role) {
	choiceFlag(cmd, (*string)(role), "role", "", "what they may do", "admin", "user", "viewer")
}

func (a *app) usersCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "users", Short: "List, add and change a server's users", Args: cobra.NoArgs}
	wantsJSON := outputFlag(cmd)
	cmd.RunE = a.onServer(func(ctx context.Context, call api.Call, _ []string) error {
		users, err := a.api.Users(ctx, call, api.None{}, nil)
		if err != nil {
			return err
		}
		table := ui.NewTable(ui.Texts("NAME", "ID", "ROLE", "KIND", "ADDED")...)
		for _, u := range users {
			role, kind := u.Role, "person"
			if u.Disabled {
				role += " (disabled)"
			}
			if u.Service {
				kind = "service account"
			}
			table.Add(ui.Texts(u.Name, u.ID, role, kind, ui.Ago(u.Created, time.Now()))...)
		}
		return printList(a, wantsJSON(), users, table, "No users.")
	})

	var added api.AddUserRequest
	add := &cobra.Command{
		Use: "add NAME", Short: "Add a person, by their email address for single sign-on, or a service account", Args: cobra.ExactArgs(1),
	}
	roleFlag(add, &added.Role)
	add.Flags().BoolVar(&added.Service, "service-account", false, "it is a program, which signs in only with tokens")
	add.RunE = a.onServer(func(ctx context.Context, call api.Call, args []string) error {
		added.Name = args[0]
		user, err := a.api.AddUser(ctx, call, added, nil)
		if err == nil {
			a.out.Printf("Added %s (%s). `%s api tokens create --user %[1]s` makes them a token.\n", user.Name, user.Role, a.program)
		}
		return err
	})

	var change api.SetUserRequest
	set := &cobra.Command{Use: "set NAME", Short: "Change a user's role, or shut them out", Args: cobra.ExactArgs(1)}
	roleFlag(set, &change.Role)
	disable := set.Flags().Bool("disable", false, "revoke their tokens, sessions and cluster keys; their clusters run on")
	enable := set.Flags().Bool("enable", false, "let them in again, with a new token")
	set.MarkFlagsOneRequired("role", "disable", "enable")
	set.MarkFlagsMutuallyExclusive("disable", "enable")
	set.RunE = a.onServer(func(ctx context.Context, call api.Call, args []string) error {
		change.Name = args[0]
		if *disable || *enable {
			change.Disabled = disable
		}
		user, err := a.api.SetUser(ctx, call, change, nil)
		if err == nil && user.Disabled {
			a.out.Printf("%s is shut out.\n", user.Name)
		} else if err == nil {
			a.out.Printf("%s has the role %s.\n", user.Name, user.Role)
		}
		return err
	})
	cmd.AddCommand(add, set)
	return cmd
}

func (a *app) tokensCommand() *cobra.Command {
	var listing api.TokensRequest
	cmd := &cobra.Command{Use: "tokens", Short: "List, make and revoke tokens", Args: cobra.NoArgs}
	cmd.Flags().BoolVarP(&listing.AllUsers, "all-users", "u", false, "list everyone's")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = a.onServer(func(ctx context.Context, call api.Call, _ []string) error {
		tokens, err := a.api.Tokens(ctx, call, listing, nil)
		if err != nil {
			return err
		}
		table, now := ui.NewTable(ui.Texts("ID", "USER", "LABEL", "CREATED", "LAST USED", "EXPIRES")...), time.Now()
		for _, t := range tokens {
			table.Add(ui.Texts(t.ID, t.User.Name, t.Label, ui.Ago(t.Created, now), ui.Ago(t.Used, now), expiry(t))...)
		}
		return printList(a, wantsJSON(), tokens, table, "No tokens.")
	})

	var made api.CreateTokenRequest
	create := &cobra.Command{Use: "create", Short: "Make a token, and print it this once", Args: cobra.NoArgs}
	create.Flags().StringVar(&made.User, "user", "", "make it for the user `NAME`, if you are an admin")
	create.Flags().StringVar(&made.Label, "label", "", "`TEXT` that says what it is for")
	create.Flags().Func("expires", "after how long it ends, as in 12h or 90d, or `never` (default 30d)", func(text string) error {
		life, err := parseLife(text)
		made.ExpiresInSeconds = new(int64(life.Seconds()))
		return err
	})
	create.RunE = a.onServer(func(ctx context.Context, call api.Call, _ []string) error {
		token, err := a.api.CreateToken(ctx, call, made, a.notes())
		if err == nil {
			a.out.Printf("%s\n", token.Secret)
			a.notes().Notef("That is the token %s of %s, which is not shown again. It expires: %s.", token.ID, token.User.Name, expiry(token.Token))
		}
		return err
	})

	revoke := &cobra.Command{Use: "revoke ID...", Short: "End tokens, and all that were made with them", Args: needArgs("ID")}
	revoke.RunE = a.onServer(func(ctx context.Context, call api.Call, args []string) error {
		for _, arg := range args {
			req := api.RevokeTokenRequest{ID: arg}
			if strings.HasPrefix(arg, auth.TokenPrefix) {
				req = api.RevokeTokenRequest{Secret: arg}
			}
			token, err := a.api.RevokeToken(ctx, call, req, nil)
			if err != nil {
				return err
			}
			a.out.Printf("Revoked the token %s of %s.\n", token.ID, token.User.Name)
		}
		return nil
	})
	cmd.AddCommand(create, revoke)
	return cmd
}

func expiry(t api.Token) string {
	if t.EndsWithJob {
		return "with its job"
	} else if t.Expires.IsZero() {
		return "never"
	}
	return t.Expires.Local().Format("2006-01-02 15:04")
}

// parseLife returns 0 for never.
func parseLife(text string) (time.Duration, error) {
	if text = strings.ToLower(text); text == "never" {
		return 0, nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		text = fmt.Sprintf("%dh", 24*days)
	}
	life, err := time.ParseDuration(text)
	if err != nil || life < time.Second {
		return 0, fmt.Errorf("write a time from a second up, such as 12h or 90d, or never")
	}
	return life, nil
}

func (a *app) auditCommand() *cobra.Command {
	var req api.AuditRequest
	cmd := &cobra.Command{Use: "audit", Short: "List who did what on a server", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&req.User, "user", "", "list only what the user `NAME` did")
	cmd.Flags().IntVarP(&req.Limit, "limit", "l", 100, "list the latest `N` entries")
	wantsJSON := outputFlag(cmd)
	cmd.RunE = a.onServer(func(ctx context.Context, call api.Call, _ []string) error {
		entries, err := a.api.AuditTrail(ctx, call, req, nil)
		if err != nil {
			return err
		}
		table := ui.NewTable(ui.Texts("TIME", "USER", "FROM", "ACTION", "ON", "OUTCOME", "DETAIL")...)
		for _, e := range entries {
			detail, _, _ := strings.Cut(e.Detail, "\n")
			table.Add(ui.Texts(e.Time.Local().Format(time.DateTime), e.UserName, e.Address, e.Action, e.Targets, e.Outcome, detail)...)
		}
		return printList(a, wantsJSON(), entries, table, "Nothing has been done yet.")
	})
	return cmd
}
