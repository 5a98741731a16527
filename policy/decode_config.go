package policy

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

// configReaders returns the readers of the top-level keys that make up a Config.
func (d *decoder) configReaders(c *Config) fields {
	section := func(readers fields) func(field) {
		return func(f field) { d.mapping(f, readers) }
	}
	return fields{
		"dry_run":   into(d, &c.DryRun, parseBool),
		"listen":    func(f field) { d.listen(f, &c.Listen) },
		"upstreams": func(f field) { c.Upstreams = d.upstreams(f) },
		"catalog":   func(f field) { c.Catalog = d.account(f) },
		"admin": func(f field) {
			if c.Admin = d.account(f); c.Admin.User != "" && c.Admin.PasswordEnv == "" {
				d.fail(f.line, "admin needs password_env: a login without a password guards nothing")
			}
		},
		"limits": section(fields{
			"max_query_bytes":   into(d, &c.Limits.MaxQueryBytes, parseSize),
			"max_nesting":       into(d, &c.Limits.MaxNesting, atLeast(1)),
			"max_connections":   into(d, &c.Limits.MaxConnections, atLeast(1)),
			"memory_bytes":      into(d, &c.Limits.MemoryBytes, parseSize),
			"drain_delay":       into(d, &c.Limits.DrainDelay, parseDuration),
			"handshake_timeout": into(d, &c.Limits.HandshakeTimeout, parseTimeout),
			"drain_timeout":     into(d, &c.Limits.DrainTimeout, parseTimeout),
		}),
		"pool": section(fields{
			"max_idle":     into(d, &c.Pool.MaxIdle, atLeast(0)),
			"idle_timeout": into(d, &c.Pool.IdleTimeout, parseTimeout),
			"max_age":      into(d, &c.Pool.MaxAge, parseTimeout),
		}),
		"spool": section(fields{
			"dir":              into(d, &c.Spool.Dir, d.parsePath),
			"memory_bytes":     into(d, &c.Spool.MemoryBytes, parseSize),
			"max_insert_bytes": into(d, &c.Spool.MaxInsertBytes, parseSize),
			"max_total_bytes":  into(d, &c.Spool.MaxTotalBytes, parseSize),
		}),
		"audit": section(fields{"budget": into(d, &c.Audit.Budget, parsePercent)}),
		"cache": section(fields{
			"max_bytes":        into(d, &c.Cache.MaxBytes, parseSize),
			"max_answer_bytes": into(d, &c.Cache.MaxAnswerBytes, parseSize),
		}),
	}
}

func (d *decoder) parsePath(path string) (string, error) {
	if _, err := parseName(path); err != nil || filepath.IsAbs(path) {
		return path, err
	}
	return filepath.Join(filepath.Dir(d.file), path), nil
}

func (d *decoder) listen(f field, l *Listen) {
	var public []field
	clientPort := func(target *string) func(field) {
		return func(f field) {
			if *target = scalar(d, f, checked(checkListenAddress)); *target != "" && !isLoopback(*target) {
				public = append(public, f)
			}
		}
	}
	before := len(d.problems)
	d.mapping(f, fields{
		"native":          clientPort(&l.Native),
		"http":            clientPort(&l.HTTP),
		"admin":           into(d, &l.Admin, checked(checkListenAddress)),
		"allow_networks":  func(f field) { l.AllowNetworks = list(d, f, parseNetwork) },
		"trusted_proxies": func(f field) { l.TrustedProxies = list(d, f, parseNetwork) },
		"proxy_protocol":  into(d, &l.ProxyProtocol, parseBool),
		"tls":             func(f field) { l.TLS = d.listenerTLS(f) },
	})
	if len(d.problems) > before {
		return
	}
	if len(public) > 0 && len(l.AllowNetworks) == 0 {
		d.fail(public[0].line, "listen.%s is %q, which other hosts can reach, so listen.allow_networks must say which may connect, as in [10.0.0.0/8]. "+
			"ClickHouse sees the proxy's address in place of the client's: a user that it limits to localhost, "+
			"such as a default user with no password, would be open to whoever reaches this port", public[0].name, public[0].node.Value)
	}
	if l.ProxyProtocol && len(l.TrustedProxies) == 0 {
		d.fail(f.line, "listen.proxy_protocol needs trusted_proxies, the load balancers whose PROXY header is believed")
	}
	addresses := []string{l.Native, l.HTTP, l.Admin}
	for i, address := range addresses {
		if !strings.HasSuffix(address, ":0") && slices.Contains(addresses[:i], address) {
			d.fail(f.line, "two listeners share %s; native, http and admin each need a port of their own", address)
		}
	}
}

func isLoopback(address string) bool {
	host, _, _ := splitAddress(address)
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

func (d *decoder) tlsReaders(t *TLS) fields {
	return fields{
		"cert_file": into(d, &t.CertFile, d.parsePath),
		"key_file":  into(d, &t.KeyFile, d.parsePath),
		"ca_file":   into(d, &t.CAFile, d.parsePath),
	}
}

func (d *decoder) listenerTLS(f field) *TLS {
	t, before := &TLS{}, len(d.problems)
	d.mapping(f, d.tlsReaders(t))
	if len(d.problems) == before && (t.CertFile == "" || t.KeyFile == "") {
		d.fail(f.line, "listen.tls needs both cert_file and key_file")
	}
	return t
}

// upstreamTLS also takes true, for the system's roots and no client certificate.
func (d *decoder) upstreamTLS(f field) *TLS {
	t, before := &TLS{}, len(d.problems)
	if f.node.Value != "" {
		if scalar(d, f, parseBool) {
			return t
		}
		return nil
	}
	readers := d.tlsReaders(t)
	readers["server_name"] = into(d, &t.ServerName, parseName)
	readers["insecure_skip_verify"] = into(d, &t.InsecureSkipVerify, parseBool)
	d.mapping(f, readers)
	if len(d.problems) == before && (t.CertFile == "") != (t.KeyFile == "") {
		d.fail(f.line, "a client certificate needs both cert_file and key_file")
	}
	return t
}

func (d *decoder) upstreams(f field) []Upstream {
	var upstreams []Upstream
	items := d.items(f)
	if len(items) == 0 {
		d.fail(f.line, "upstreams is an empty list; add a server, as in `- native: 127.0.0.1:9000`")
	}
	for _, item := range items {
		var u Upstream
		item.name = "an upstream"
		before := len(d.problems)
		d.mapping(item, fields{
			"native":         into(d, &u.Native, checked(checkUpstreamAddress)),
			"http":           into(d, &u.HTTP, checked(checkUpstreamURL)),
			"tls":            func(f field) { u.TLS = d.upstreamTLS(f) },
			"proxy_protocol": into(d, &u.ProxyProtocol, parseBool),
			"wake_timeout":   into(d, &u.WakeTimeout, parseDuration),
		})
		switch {
		case len(d.problems) > before:
		case u.Native == "":
			d.fail(item.line, "this upstream needs `native: HOST:PORT`, which the proxy reads the server's tables through")
		case slices.ContainsFunc(upstreams, func(earlier Upstream) bool { return earlier.Native == u.Native }):
			d.fail(item.line, "the upstream %s is listed twice", u.Native)
		}
		upstreams = append(upstreams, u)
	}
	return upstreams
}

func (d *decoder) account(f field) Account {
	var account Account
	before := len(d.problems)
	d.mapping(f, fields{
		"user":         into(d, &account.User, parseName),
		"password_env": into(d, &account.PasswordEnv, checked(checkVariableName)),
	})
	if len(d.problems) == before && account.User == "" {
		d.fail(f.line, "%s needs a user, as in {user: proxy, password_env: PROXY_PASSWORD}", f.name)
	}
	return account
}
