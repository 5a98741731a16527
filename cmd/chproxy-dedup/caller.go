package main

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"net/netip"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"chproxy-dedup/internal/proxy/pipeline"
	"chproxy-dedup/internal/proxy/statement"
)

// callerFlags say from whom a statement seems to come, whoever logs in.
type callerFlags struct {
	login   func() statement.Login
	request statement.Statement
	pose    pipeline.Pose
	address netip.Addr
}

func (c *callerFlags) define(flags *flag.FlagSet) {
	c.login = defineLogin(flags)
	c.request = statement.Statement{Protocol: statement.Native, Params: map[string]string{}}
	c.pose.Tags = map[string]string{}
	flags.StringVar(&c.request.Database, "database", "", "the connection's database `name`")
	flags.StringVar(&c.pose.User, "as", "", "match the policy as this `user`, while logged in as --user")
	flags.StringVar(&c.request.ClientName, "client", "", "the client's `name` or User-Agent")
	flags.TextVar(&c.address, "address", netip.AddrFrom4([4]byte{127, 0, 0, 1}), "the client's `IP` address")
	definePairs(flags, "tag", "a tag", func(name, value string) { c.pose.Tags[name] = value })
	definePairs(flags, "param", "a query parameter", func(name, value string) { c.request.Params[name] = value })
	definePairs(flags, "setting", "a setting of the request", func(name, value string) {
		c.request.Settings = append(c.request.Settings, statement.Setting{Name: name, Value: value})
	})
}

// user is the one that the policy sees.
func (c *callerFlags) user() string { return cmp.Or(c.pose.User, c.login().User) }

func (c *callerFlags) statement(in invocation) (*statement.Statement, error) {
	sql, err := sqlOf(in)
	stmt := c.request
	stmt.SQL = sql
	stmt.Login = c.login()
	stmt.Login.Address = netip.AddrPortFrom(c.address, 0)
	return &stmt, err
}

func definePairs(flags *flag.FlagSet, flagName, what string, add func(name, value string)) {
	flags.Func(flagName, what+", as `name=value`; may be repeated", func(pair string) error {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("write name=value")
		}
		add(name, value)
		return nil
	})
}

// sqlOf reads a file as an editor saves it: in UTF-8, or with a byte order mark.
func sqlOf(in invocation) (string, error) {
	if len(in.args) != 1 {
		return "", usageError("give the SQL as one argument in quotes, or - to read it from standard input")
	}
	if in.args[0] != "-" {
		return in.args[0], nil
	}
	sql, err := io.ReadAll(transform.NewReader(in.stdin, unicode.BOMOverride(transform.Nop)))
	return string(sql), err
}
