package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"chproxy-dedup/internal/wire"
)

// ErrUnsupported is wrapped by the error for a peer that cannot be served.
var ErrUnsupported = errors.New("not supported")

// Hello is a client's first packet.
type Hello struct {
	ClientName     string
	Major, Minor   uint64
	Revision       uint64
	Database       string
	User, Password string
}

// markedLogins are announced by a prefix in place of the user's name. The first
// two sign bytes that a proxy changes, and the last hides who the user is.
var markedLogins = []struct{ marker, name string }{
	{" INTERSERVER SECRET ", "a cluster's interserver secret"},
	{" SSH KEY AUTHENTICATION ", "an SSH key"},
	{" JWT AUTHENTICATION ", "a JSON Web Token"},
}

// ReadHello reads a client's Hello. A revision below MinRevision, and a login
// other than by name and password, are ErrUnsupported.
func (r *Reader) ReadHello() (Hello, error) {
	r.expect(clientHello)
	h := Hello{
		ClientName: r.name("the client name"),
		Major:      r.in.Uvarint(),
		Minor:      r.in.Uvarint(),
		Revision:   r.in.Uvarint(),
		Database:   r.name("the database name"),
		User:       r.name("the user name"),
		Password:   r.name("the password"),
	}
	if err := r.done("Hello"); err != nil {
		return Hello{}, err
	}
	if h.Revision < MinRevision {
		return Hello{}, tooOld("client", h.Revision)
	}
	for _, login := range markedLogins {
		if strings.HasPrefix(h.User, login.marker) {
			return Hello{}, fmt.Errorf("logging in with %s is %w: use a name and a password", login.name, ErrUnsupported)
		}
	}
	return h, nil
}

func tooOld(peer string, revision uint64) error {
	return fmt.Errorf("a %s with protocol revision %d is %w: upgrade it to revision %d or later", peer, revision, ErrUnsupported, MinRevision)
}

// Append appends the packet to dst.
func (h Hello) Append(dst []byte) []byte {
	dst = wire.AppendString(append(dst, byte(clientHello)), h.ClientName)
	dst = appendNumbers(dst, h.Major, h.Minor, h.Revision)
	return appendStrings(dst, h.Database, h.User, h.Password)
}

// ServerHello is a server's answer to a login that it accepts.
type ServerHello struct {
	Name                  string
	Major, Minor, Patch   uint64
	Revision              uint64
	Timezone, DisplayName string
}

// ReadServerHello reads the answer to a Hello of at most MaxRevision. A login
// that the server refuses is an *Exception.
func (r *Reader) ReadServerHello() (ServerHello, error) {
	switch code := ServerCode(r.in.Byte()); code {
	case serverHello:
	case ServerException:
		r.in.Fail(r.exception())
	default:
		r.in.Fail(fmt.Errorf("%w: its code is %d; is this ClickHouse's native port?", ErrMalformed, code))
	}
	h := ServerHello{
		Name:        r.name("the server name"),
		Major:       r.in.Uvarint(),
		Minor:       r.in.Uvarint(),
		Revision:    r.in.Uvarint(),
		Timezone:    r.name("the time zone"),
		DisplayName: r.name("the display name"),
		Patch:       r.in.Uvarint(),
	}
	if err := r.done("the server's Hello"); err != nil {
		return ServerHello{}, err
	}
	if h.Revision < MinRevision {
		return ServerHello{}, tooOld("server", h.Revision)
	}
	return h, nil
}

// Append appends the packet to dst.
func (h ServerHello) Append(dst []byte) []byte {
	dst = wire.AppendString(append(dst, byte(serverHello)), h.Name)
	dst = appendNumbers(dst, h.Major, h.Minor, h.Revision)
	dst = appendStrings(dst, h.Timezone, h.DisplayName)
	return appendNumbers(dst, h.Patch)
}

// ReadAddendum reads what a client sends after the server's Hello, if its
// revision sends anything.
func (r *Reader) ReadAddendum(revision uint64) (quotaKey string, err error) {
	if revision >= revisionAddendum {
		quotaKey = r.name("the quota key")
	}
	return quotaKey, r.done("the addendum to Hello")
}

// AppendAddendum appends what ReadAddendum reads.
func AppendAddendum(dst []byte, revision uint64, quotaKey string) []byte {
	if revision < revisionAddendum {
		return dst
	}
	return wire.AppendString(dst, quotaKey)
}

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

func appendStrings(dst []byte, texts ...string) []byte {
	for _, s := range texts {
		dst = wire.AppendString(dst, s)
	}
	return dst
}
