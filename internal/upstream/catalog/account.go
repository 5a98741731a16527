package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/policy"
)

// loginPause keeps a wrong password from reaching the server with every statement.
const loginPause = time.Second

// accountError hides the server's exception, which a client would take for its own.
type accountError struct {
	user string
	code proto.Error
	at   time.Time
}

func (e *accountError) Error() string {
	return fmt.Sprintf("the catalog account %q cannot log in (%s). Correct the policy's catalog.user, or the variable in catalog.password_env",
		e.user, e.code)
}

// AccountFailed reports that the server turned the catalog account's login away.
func AccountFailed(err error) bool {
	_, failed := errors.AsType[*accountError](err)
	return failed
}

// SetAccount changes the catalog account, and invalidates.
func (c *Catalog) SetAccount(account policy.Account) {
	defer c.Invalidate()
	login := statement.Login{User: account.User, Password: os.Getenv(account.PasswordEnv)}
	switch last := c.account.Load(); {
	case account.User == "":
		c.account.Store(nil)
	case last == nil || last.login.User != login.User || last.login.Password != login.Password:
		next := c.newView(login).identity
		next.isAccount = true
		c.account.Store(next)
	}
}

// Account returns the catalog account's view, or nil.
func (c *Catalog) Account() *View {
	if account := c.account.Load(); account != nil {
		return account.own
	}
	return nil
}

// CheckAccount has the catalog account, if there is one, log in and run a query.
func (c *Catalog) CheckAccount(ctx context.Context) error {
	account := c.Account()
	if account == nil {
		return nil
	}
	_, err := account.rows(ctx, request{fresh: true}, "SELECT [currentUser()] AS fields")
	return err
}

// AccountError does no I/O. It returns why the account's last login failed, or nil.
func (c *Catalog) AccountError() error {
	if account := c.account.Load(); account != nil {
		if refused := account.refused.Load(); refused != nil {
			return refused
		}
	}
	return nil
}
