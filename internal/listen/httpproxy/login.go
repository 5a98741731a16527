package httpproxy

import (
	"cmp"
	"encoding/base64"
	"strings"

	"chproxy-dedup/internal/proxy/statement"
)

// readLogin picks the credentials that the server will use. It need not catch
// the mixtures that the server refuses, since all of them are passed on.
func (r *request) readLogin(login *statement.Login) error {
	if r.header.Get("X-Clickhouse-Ssl-Certificate-Auth") == "on" {
		return unsupportedLogin("a client's certificate ends at the proxy, and cannot log in to ClickHouse")
	}
	authorization := r.header.Get("Authorization")
	login.User, login.Password = r.header.Get("X-Clickhouse-User"), r.header.Get("X-Clickhouse-Key")
	switch {
	case login.User != "" || login.Password != "":
	case r.params.has("user") || r.params.has("password"):
		login.User, _ = r.params.first("user")
		login.Password, _ = r.params.first("password")
	case authorization != "" && authorization != "never": // "never" is how /play says none
		var ok bool
		if login.User, login.Password, ok = parseBasic(authorization); !ok {
			return unsupportedLogin("the Authorization header is not valid Basic authentication, so the caller is unknown")
		}
	}
	login.User = cmp.Or(login.User, "default")
	quotaKey, _ := r.params.first("quota_key")
	login.QuotaKey = cmp.Or(quotaKey, r.header.Get("X-Clickhouse-Quota"))
	login.Roles = r.params.all("role")
	return nil
}

// parseBasic also takes a name without a colon, extra blanks and no padding, as the server does.
func parseBasic(authorization string) (user, password string, ok bool) {
	words := strings.Fields(authorization)
	if len(words) != 2 || !strings.EqualFold(words[0], "Basic") {
		return "", "", false
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(words[1], "="))
	user, password, _ = strings.Cut(string(decoded), ":")
	return user, password, err == nil
}

func unsupportedLogin(cause string) error {
	return statement.LoginMethod.Because("%s", cause)
}
