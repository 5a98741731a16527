package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"chproxy-dedup/policy"
)

// loggedIn compares digests, so that the time it takes reveals no length either.
func loggedIn(r *http.Request, account policy.Account) bool {
	user, password, _ := r.BasicAuth()
	want := os.Getenv(account.PasswordEnv)
	given, expected := sha256.Sum256([]byte(user+":"+password)), sha256.Sum256([]byte(account.User+":"+want))
	return want != "" && subtle.ConstantTimeCompare(given[:], expected[:]) == 1
}

// isLocal reports that the viewer is on this host. The peer's address does not
// prove it: a reverse proxy connects from loopback, and so does a browser on a
// site whose name was pointed at 127.0.0.1.
func isLocal(r *http.Request) bool {
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"} {
		if r.Header.Get(header) != "" {
			return false
		}
	}
	return isLoopback(r.RemoteAddr) && isLoopback(r.Host)
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
