package main

import (
	"errors"
	"flag"
	"os"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/proxy/statement"
)

// defineLogin adds --user. The password is never a flag, which other users could read.
func defineLogin(flags *flag.FlagSet) func() statement.Login {
	user := flags.String("user", "default", "the ClickHouse `user`, whose password is in CLICKHOUSE_PASSWORD")
	return func() statement.Login {
		return statement.Login{User: *user, Password: os.Getenv("CLICKHOUSE_PASSWORD")}
	}
}

// withLoginAdvice replaces the server's advice on a failed login, which is about its own client.
func withLoginAdvice(err error) error {
	if ch.IsErr(err, proto.ErrRequiredPassword, proto.ErrAuthenticationFailed) {
		return errors.New("ClickHouse refused the login: give --user, and put the password in CLICKHOUSE_PASSWORD")
	}
	return err
}
