package protocol

import (
	"bytes"
	"fmt"
	"slices"

	"chproxy-dedup/internal/wire"
)

// The flags of a Setting. The server defines more, which are kept as they come.
const (
	// settingImportant makes a server that does not know the setting fail.
	settingImportant = 0x01
	// SettingCustom marks a value that is written as a literal, quotes included.
	SettingCustom = 0x02
)

const (
	// maxSettings is several times the number that a server has.
	maxSettings = 1 << 16
	// stageComplete asks for a final result.
	stageComplete = 2
)

// Setting is a setting or a parameter of a Query.
type Setting struct {
	Name, Value string
	Flags       uint64
}

// Query is a client's request to run a statement. Append writes it as it came,
// but for changes made to ID, Text, Settings, Parameters and Compressed.
// One that was built by hand needs its Revision, and asks for a final result.
type Query struct {
	Format
	ID         string
	ClientName string // or the User-Agent, if the query began as an HTTP request
	Text       string
	Settings   []Setting
	Parameters []Setting

	clientInfo []byte // as it came
	secret     string
	stage      uint64
}

// ReadQuery reads a Query packet. Its text, settings and parameters together
// may take limit bytes.
func (r *Reader) ReadQuery(revision, limit uint64) (*Query, error) {
	r.expect(ClientQuery)
	q := &Query{Format: Format{Revision: revision}, ID: r.name("the query id")}

	info := bytes.NewBuffer(make([]byte, 0, 256))
	r.in.Tee(info)
	q.ClientName = r.clientInfo(revision)
	r.in.Flush()
	r.in.Tee(nil)
	q.clientInfo = info.Bytes()

	q.Settings = r.settings("a setting", &limit)
	if revision >= revisionInterserverSecret {
		q.secret = r.name("the interserver hash")
	}
	q.stage = r.in.Uvarint()
	q.Compressed = r.in.Uvarint() != 0
	q.Text = r.spend("the query", &limit)
	if revision >= revisionParameters {
		q.Parameters = r.settings("a parameter", &limit)
	}
	if err := r.done("Query"); err != nil {
		return nil, err
	}
	return q, nil
}

// spend reads a string and takes its length from a budget.
func (r *Reader) spend(field string, budget *uint64) string {
	text := r.text(field, *budget)
	*budget -= uint64(len(text))
	return text
}

func (r *Reader) settings(field string, budget *uint64) []Setting {
	var settings []Setting
	for name := r.spend(field, budget); name != ""; name = r.spend(field, budget) {
		if len(settings) == maxSettings {
			r.in.Fail(fmt.Errorf("the number of settings or parameters is %w of %d", ErrTooLarge, maxSettings))
		}
		settings = append(settings, Setting{Name: name, Flags: r.in.Uvarint(), Value: r.spend(field, budget)})
	}
	return settings
}

// The values of a ClientInfo that decide which fields follow.
const (
	queryKindNone    = 0
	queryKindInitial = 1
	interfaceTCP     = 1
	interfaceHTTP    = 2
	traceIDsBytes    = 16 + 8
)

// clientInfo consumes a ClientInfo and returns the client's name.
func (r *Reader) clientInfo(revision uint64) (clientName string) {
	if r.in.Byte() == queryKindNone {
		return ""
	}
	r.skipNames("the initial user", "the initial query id", "the initial address")
	if revision >= revisionQueryStartTime {
		r.in.Skip(8)
	}
	via := r.in.Byte()
	switch via {
	case interfaceTCP:
		r.skipNames("the OS user", "the client's host name")
		clientName = r.name("the client name")
		r.skipNumbers(3) // major, minor, revision
	case interfaceHTTP:
		r.in.Byte() // method
		clientName = r.name("the User-Agent")
		if revision >= revisionForwardedFor {
			r.skipNames("X-Forwarded-For")
		}
		if revision >= revisionReferer {
			r.skipNames("the Referer")
		}
	}
	r.skipNames("the quota key")
	if revision >= revisionDistributedDepth {
		r.in.Uvarint()
	}
	if via == interfaceTCP {
		r.in.Uvarint() // patch
	}
	if revision >= revisionOpenTelemetry && r.in.Byte() != 0 {
		r.in.Skip(traceIDsBytes)
		r.skipNames("the trace state")
		r.in.Byte() // trace flags
	}
	if revision >= revisionParallelReplicas {
		r.skipNumbers(3)
	}
	return clientName
}

// Set gives a setting a value in place of any that the client gave it. Copies
// of the Query made before are not affected.
func (q *Query) Set(name, value string) {
	own := append(make([]Setting, 0, len(q.Settings)+1), q.Settings...)
	q.Settings = slices.DeleteFunc(own, func(s Setting) bool { return s.Name == name })
	q.Settings = append(q.Settings, Setting{Name: name, Value: value, Flags: settingImportant})
}

// Aside returns another query from the same client: uncompressed, for a final
// result, and without q's id, settings and parameters.
func (q *Query) Aside(text string) *Query {
	return &Query{
		Format:     Format{Revision: q.Revision},
		ClientName: q.ClientName,
		Text:       text,
		clientInfo: q.clientInfo,
		stage:      stageComplete,
	}
}

// Shape names all that a reply's bytes depend on besides the login, the text,
// the settings and the parameters.
func (q *Query) Shape() string {
	kind := q.clientInfo[:min(1, len(q.clientInfo))]
	return fmt.Sprintf("revision %d, compressed %t, stage %d, kind %d", q.Revision, q.Compressed, q.stage, kind)
}

// Append appends the packet to dst.
func (q *Query) Append(dst []byte) []byte {
	clientInfo, stage := q.clientInfo, q.stage
	if clientInfo == nil {
		clientInfo, stage = q.plainClientInfo(), stageComplete
	}
	dst = wire.AppendString(append(dst, byte(ClientQuery)), q.ID)
	dst = appendSettings(append(dst, clientInfo...), q.Settings)
	if q.Revision >= revisionInterserverSecret {
		dst = wire.AppendString(dst, q.secret)
	}
	var compression uint64
	if q.Compressed {
		compression = 1
	}
	dst = wire.AppendString(appendNumbers(dst, stage, compression), q.Text)
	if q.Revision >= revisionParameters {
		dst = appendSettings(dst, q.Parameters)
	}
	return dst
}

// plainClientInfo is that of a client which tells only its name.
func (q *Query) plainClientInfo() []byte {
	info := appendStrings([]byte{queryKindInitial}, "", "", "0.0.0.0:0") // the initial user, query id and address
	if q.Revision >= revisionQueryStartTime {
		info = append(info, make([]byte, 8)...)
	}
	info = appendStrings(append(info, interfaceTCP), "", "", q.ClientName) // after the OS user and the host name
	info = appendStrings(appendNumbers(info, 0, 0, q.Revision), "")        // the version, and the quota key
	if q.Revision >= revisionDistributedDepth {
		info = append(info, 0)
	}
	info = append(info, 0) // patch
	if q.Revision >= revisionOpenTelemetry {
		info = append(info, 0)
	}
	if q.Revision >= revisionParallelReplicas {
		info = appendNumbers(info, 0, 0, 0)
	}
	return info
}

func appendSettings(dst []byte, settings []Setting) []byte {
	for _, s := range settings {
		dst = wire.AppendString(appendNumbers(wire.AppendString(dst, s.Name), s.Flags), s.Value)
	}
	return wire.AppendString(dst, "")
}
