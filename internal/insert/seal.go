package insert

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"chproxy-dedup/internal/insert/systables"
	"chproxy-dedup/internal/insert/token"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/upstream/catalog"
	"chproxy-dedup/policy"
)

// sealed is an insert whose data is complete.
type sealed struct {
	*Plan
	upload   *Upload
	data     *content
	writer   *writer
	identity token.Identity
	// notBefore is how old the knowledge of removals may be.
	notBefore time.Time
	kind      tokenKind
	pins      []statement.Setting
	affinity  string // picks the server: the content token without removals

	open    *attempt // nil where a retry cannot get this insert's token
	sending *sending // what this request has recorded for open
	sent    bool     // a server may have got it

	token string              // as last sent, or ""
	added []statement.Setting // that token and its pins
}

// seal decides all that does not depend on the server that will take the insert.
func (s *sealed) seal(ctx context.Context) error {
	if s.verdict.origin == clientToken {
		return s.sealWithClientToken()
	}
	// The graph is checked again, since a token loses rows in a view made meanwhile.
	since := s.planner.catalog.Now()
	s.notBefore = since
	sharesChecks := s.inStream && since.Sub(s.planned) < graphAge
	if sharesChecks {
		since, s.notBefore = since.Add(-graphAge), since.Add(-catalog.MaxAge)
	}
	table, err := s.view.TableSince(ctx, s.name, since)
	if err != nil {
		return err
	}
	if table == nil {
		return &statement.Refusal{Code: proto.ErrUnknownTable, Table: s.name.String(), Cause: "the table was dropped during the insert"}
	}
	if !s.data.blocks {
		s.data.fields = describeFields(s.text.Insert, table)
	}
	if s.identity, err = s.identify(ctx); err != nil {
		return err
	}
	omits := s.data.omits(s.identity.Settings)
	supplied := listedFields(s.text.Insert, table).Supplies
	if omits {
		supplied = suppliesNothing
	}
	if s.graph, err = survey(ctx, s.view, table, since, supplied); err != nil {
		return err
	}
	if s.pins, err = s.assess(); err != nil {
		return err
	}
	safe := s.mayGetToken(s.data)
	if safe {
		s.kind = s.chooseKind(s.data, omits)
	}
	var seen bool
	s.identity, seen = s.planner.retries.recognize(s.identity, func() bool { return s.isOneBlock(s.data) })
	s.verdict.repeat = seen && s.kind == contentToken
	if s.verdict.repeat && sharesChecks {
		// The server will drop this insert, so no removal or new default may have gone unnoticed.
		s.inStream, s.kind = false, withoutToken
		return s.seal(ctx)
	}
	s.affinity = s.identity.Token()
	if s.kind == requestToken {
		s.affinity = token.Request()
	} else if safe && !s.verdict.barsContentToken() {
		s.beginAttempt()
	}
	s.verdict.origin = noToken
	return nil
}

// beginAttempt knows an insert by what its writer sent, which DDL does not change.
func (s *sealed) beginAttempt() {
	sent := s.identity
	sent.Columns = nil
	for _, name := range s.text.Insert.Columns {
		sent.Columns = append(sent.Columns, catalog.Column{Name: name})
	}
	if s.text.Insert.ColumnPattern {
		sent.Columns = []catalog.Column{{Name: s.data.head}}
	}
	s.open = s.planner.retries.begin(&attempt{
		key: sent.Token(), user: strings.Clone(sent.User), table: s.Table, size: s.upload.spool.Size(), writer: s.writer,
	})
	if earlier := s.planner.retries.earlier(s.open, nil); earlier != nil {
		s.affinity = earlier.affinity
	}
}

// address gives an attempt its token. A replay keeps the first attempt's.
func (s *sealed) address(ctx context.Context, attempt *Attempt) {
	if !attempt.Replay && s.verdict.origin != clientToken {
		at := systables.Source{View: s.view, Upstream: attempt.Upstream}
		s.token = s.chooseToken(ctx, at)
		s.renewChecks(at)
		s.added, s.verdict.origin = nil, noToken
		if s.token != "" {
			s.added = slices.Concat(s.pins, []statement.Setting{{Name: token.Setting, Value: s.token}})
			s.verdict.origin = injectedToken
		}
	}
	attempt.Settings = s.added
	s.last = *attempt
}

func (s *sealed) identify(ctx context.Context) (token.Identity, error) {
	id := token.Identity{
		Salt: s.rule.Salt, User: s.stmt.Login.User, Table: s.name, Format: strings.ToLower(s.text.Insert.Format),
		Timezone: cmp.Or(s.settings.value("session_timezone"), s.settings.server.Timezone),
		Columns:  s.data.columns(), Settings: s.identifying(), Params: map[string]string{}, Data: s.data.sum(),
	}
	if s.rule.Token == policy.TokenQueryID {
		id.QueryID = s.stmt.QueryID
	}
	for _, name := range s.data.values.Params() {
		value, _, err := s.stmt.Param(ctx, name)
		if err != nil {
			return token.Identity{}, err
		}
		id.Params[name] = value
	}
	return id, nil
}
