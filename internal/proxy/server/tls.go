package server

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/url"
	"os"

	"chproxy-dedup/policy"
	"chproxy-dedup/pool"
)

// NewCluster returns a policy's upstreams, for commands that serve nothing.
func NewCluster(p *policy.Policy, log *slog.Logger) (*pool.Cluster, error) {
	servers, err := serversOf(p)
	if err != nil {
		return nil, err
	}
	return pool.NewCluster(servers, log), nil
}

func serversOf(p *policy.Policy) ([]pool.Server, error) {
	servers := make([]pool.Server, len(p.Upstreams))
	for i, upstream := range p.Upstreams {
		config, err := upstreamTLS(upstream.TLS)
		if err != nil {
			return nil, fmt.Errorf("TLS of upstream %s: %w", upstream.Native, err)
		}
		servers[i] = pool.Server{
			Native: upstream.Native, NativeTLS: config, HTTPTLS: config,
			ProxyProtocol: upstream.ProxyProtocol, WakeTimeout: upstream.WakeTimeout,
		}
		if upstream.HTTP != "" {
			if servers[i].HTTP, err = url.Parse(upstream.HTTP); err != nil {
				return nil, err
			}
		}
	}
	return servers, nil
}

func upstreamTLS(files *policy.TLS) (*tls.Config, error) {
	if files == nil {
		return nil, nil
	}
	certificates, authorities, err := readPEM(files)
	return &tls.Config{
		Certificates:       certificates,
		RootCAs:            authorities,
		ServerName:         files.ServerName,
		InsecureSkipVerify: files.InsecureSkipVerify,
	}, err
}

func listenerTLS(files *policy.TLS) (*tls.Config, error) {
	if files == nil {
		return nil, nil
	}
	certificates, authorities, err := readPEM(files)
	if err != nil {
		return nil, fmt.Errorf("listen.tls: %w", err)
	}
	config := &tls.Config{Certificates: certificates, ClientCAs: authorities}
	if authorities != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config, nil
}

func readPEM(files *policy.TLS) (certificates []tls.Certificate, authorities *x509.CertPool, err error) {
	if files.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		if err != nil {
			return nil, nil, fmt.Errorf("load %s with %s: %w", files.CertFile, files.KeyFile, err)
		}
		certificates = []tls.Certificate{pair}
	}
	if files.CAFile != "" {
		bundle, err := os.ReadFile(files.CAFile)
		if err != nil {
			return nil, nil, err
		}
		authorities = x509.NewCertPool()
		if !authorities.AppendCertsFromPEM(bundle) {
			return nil, nil, fmt.Errorf("%s holds no certificate in PEM form", files.CAFile)
		}
	}
	return certificates, authorities, nil
}

// pemFiles lists the files that a policy's TLS settings name.
func pemFiles(p *policy.Policy) (paths []string) {
	add := func(files *policy.TLS) {
		if files != nil {
			paths = append(paths, files.CertFile, files.KeyFile, files.CAFile)
		}
	}
	add(p.Listen.TLS)
	for _, upstream := range p.Upstreams {
		add(upstream.TLS)
	}
	return paths
}
