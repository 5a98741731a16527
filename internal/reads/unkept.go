package reads

import "fmt"

// Unkept is why the answer to a read is not kept. It is a metric label.
type Unkept string

// The reasons that follow from the plan and the check.
const (
	OtherTable    Unkept = "other_table" // another of its tables has no freshness window
	Volatile      Unkept = "volatile"    // it depends on more than the check covers, or may be cut short
	NotExact      Unkept = "not_exact"   // `unsupported: pass` let it through
	OverQuota     Unkept = "quota"       // the check would count against the caller's limits
	RightsUnknown Unkept = "rights"      // the caller's grants or row policies could not be checked, or have just changed
	NoGrant       Unkept = "no_grant"    // no login may make the check
	Changing      Unkept = "changing"    // a table has a pending mutation, or changed during the read
	Unchecked     Unkept = "unchecked"   // the server cannot make the check, or did not answer it
)

// Unkeepable is the error that says why no check can show that an answer is still true.
type Unkeepable struct {
	Reason Unkept
	// Cause is for people. It names nothing that the caller may not see.
	Cause string
}

func (u *Unkeepable) Error() string { return u.Cause }

func unkeepable(reason Unkept, format string, args ...any) error {
	return &Unkeepable{Reason: reason, Cause: fmt.Sprintf(format, args...)}
}
