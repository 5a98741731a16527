package pipeline

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"

	"chproxy-dedup/internal/insert"
	"chproxy-dedup/internal/proxy/claims"
	"chproxy-dedup/internal/proxy/statement"
	"chproxy-dedup/internal/reads"
	"chproxy-dedup/internal/sql/sqltext"
	"chproxy-dedup/policy"
)

// Decision is what to send in a statement's place.
type Decision struct {
	SQL string
	// Settings are added to the request's, and win over those of the same name.
	Settings []statement.Setting
	// QueryID is the client's. An INSERT without one is given one, to be found in the server's log.
	QueryID    string
	KeepsState bool // the connection may hold state afterwards
	ReadOnly   bool // running it twice does no harm
	// MayNeedExact is false if no read of this caller is ever changed or refused.
	MayNeedExact bool

	text    *sqltext.Text // as the client sent it
	who     policy.Identity
	claimed policy.Caller // what who was found by
	caller  string        // the metric label
	read    *reads.Plan
	insert  *insert.Plan
	sharing
}

// decide fills in the decision. A dry run notes a refusal by the policy, and sends the statement as it came.
func (j *Job) decide(ctx context.Context) error {
	defer j.Memory.Give(j.planningBytes)
	switch err := j.plan(ctx); {
	case j.Policy.DryRun && err != nil:
		j.refusal = refusalOf(err)
		fallthrough
	case j.Policy.DryRun:
		j.SQL, j.Settings, j.window = j.stmt.SQL, nil, 0
	case err != nil:
		return err
	case j.SQL != j.stmt.SQL:
		if err := j.sign(); err != nil {
			return err
		}
	}
	j.decided = true
	return nil
}

func (j *Job) plan(ctx context.Context) error {
	stmt, text := j.stmt, j.text
	j.SQL, j.QueryID = stmt.SQL, stmt.QueryID
	j.KeepsState, j.ReadOnly = text.KeepsState, text.Kind.ReadOnly()

	who, badHint := j.identify()
	j.who, j.caller = who, who.Name()
	j.MayNeedExact = !j.Policy.DryRun && !who.AlwaysEventual()
	if badHint != nil && text.Reads {
		return statement.BadHint.Because("%s", badHint)
	}
	if limit := j.Policy.Limits.MaxNesting; text.Depth > limit {
		return statement.TooDeep.Because("the statement nests %d brackets, and the limit is %d", text.Depth, limit)
	}
	// Only an explanation needs the tables of a caller for whom none can matter.
	if text.Reads && (!who.AlwaysEventual() || j.pose != nil) {
		if err := j.planRead(ctx, who); err != nil {
			return err
		}
	}
	if text.Kind == sqltext.Insert {
		return j.planInsert(ctx)
	}
	if text.Kind.ChangesSchema() {
		// While it runs, reads of its tables take more care, so the login is verified first.
		return j.Memory.Authenticate()
	}
	return ctx.Err()
}

func (j *Job) identify() (_ policy.Identity, badHint error) {
	caller, badHint := claims.Read(j.stmt.ClientName, j.text)
	caller.User, caller.Address = j.stmt.Login.User, j.stmt.Login.Address.Addr()
	if j.pose != nil {
		j.pose.apply(&caller)
	}
	j.claimed = caller
	return j.Policy.Identify(caller), badHint
}

// NeverExact reports that no read of a request's caller is ever changed or refused. The request has no text.
func (j *Job) NeverExact(request *statement.Statement) bool {
	caller, _ := claims.Read(request.ClientName, sqltext.Scan(""))
	caller.User, caller.Address = request.Login.User, request.Login.Address.Addr()
	return j.Policy.DryRun || j.Policy.Identify(caller).AlwaysEventual()
}

func (j *Job) planRead(ctx context.Context, who policy.Identity) error {
	if err := cmp.Or(j.cannotPlan, j.Memory.Authenticate()); err != nil {
		return err
	}
	plan, err := j.pipeline.reads.Plan(ctx, j.stmt, j.text, who)
	if err != nil {
		return err
	}
	j.read, j.SQL, j.Settings = plan, plan.SQL, slices.Clip(plan.Settings)
	if len(plan.Tables) > 0 {
		j.caller = j.decidingTable().Caller
	}
	j.chooseWindow(ctx)
	if j.stmt.Opaque && j.SQL != j.stmt.SQL {
		return statement.OpaqueTables.Because("an uncompressed external table holds a type whose size cannot be worked out, " +
			"so the tables after it are unknown and the read cannot be made exact")
	}
	return j.stmt.CheckTemporary(ctx, j.text)
}

// decidingTable is the first that was deduplicated, or else the first. There must be one.
func (j *Job) decidingTable() reads.Table {
	return j.read.Tables[max(0, slices.IndexFunc(j.read.Tables, deduplicated))]
}

func (j *Job) planInsert(ctx context.Context) error {
	if err := j.Memory.Authenticate(); err != nil {
		return err
	}
	plan, err := j.pipeline.config.Inserts.Plan(ctx, j.stmt, j.text, j.Policy)
	if err != nil {
		return err
	}
	j.insert, j.Settings = plan, append(j.Settings, plan.Settings...)
	if j.QueryID == "" {
		j.QueryID = uuid.NewString()
	}
	return nil
}
