package forms

import "slices"

// CandidateKeys deduplicates only keys with a stored row that passes the filter. Where
// a key's current row is one of its stored rows, no other key can be in the answer.
const CandidateKeys Form = "candidate_keys"

const (
	// A list stops paying at about a twelfth of the rows.
	listShare = 12
	// maxList bounds the server's memory for a list.
	minList, maxList = 8, 500_000
	// sampleRows bounds what an offer's Sample reads.
	sampleRows = 1_000_000
)

func candidateKeys(s *site) ([]proposal, *Obstacle) {
	if obstacle := s.checkExtraPass(); obstacle != nil {
		return nil, obstacle
	}
	own, carried := s.conditionsOn(s.own), s.carried()
	conditions := slices.Concat(own, carried)
	candidates := allOf(carried) // which need no pass over this table if they are on its key
	if slices.ContainsFunc(conditions, isMutable) {
		limit := s.size() / listShare
		if n := s.stopsAfter(); n > 0 { // with many matches, the plain form soon has enough
			limit = min(limit, 4*n)
		}
		candidates = []fragment{compose("(%s)", s.scanOf(s.own, conditions).among(s.keyTerms(), s.keyTerms(), limit))}
	}
	if len(candidates) == 0 {
		return nil, s.noFilter("a column outside the key")
	}
	pass := s.scanOf(s.own, own)
	p := proposal{Choice: Choice{Candidates: s.kept(candidates...)}, offer: pass.offer(conditions)}
	p.offer.Sample = s.Render(compose("SELECT sum(passes) / greatest(count(), 1) FROM (SELECT if(%s, 1, 0) AS passes FROM %s%s LIMIT %s)",
		join(allOf(conditions), " AND "), s.from(s.own), where(pass.hints()), number(sampleRows)))
	if !slices.ContainsFunc(own, s.isOnTime) {
		return []proposal{p}, nil
	}
	// A list beats a range of times only if other filters leave little of that range.
	rival := p
	p.fallback = true
	if len(carried) == 0 && !slices.ContainsFunc(own, func(e expression) bool { return e.mutable && !s.isOnTime(e) }) {
		return []proposal{p}, nil
	}
	rival.offer.Rows = s.Rows(p.offer.Scan)
	return []proposal{rival, p}, nil
}

// candidateKeysPay allows a list up to four times as long where an index spares the extra pass.
func candidateKeysPay(offer Offer, gauge Gauge) bool {
	passing, _, ok := gauge.Ask(offer.Sample, 0)
	scanned, _, _ := gauge.Ask(explainEstimate+offer.Scan, 0)
	rows := float64(offer.Rows)
	scanned = min(scanned, rows)
	return ok && passing*scanned < gauge.Share*(4*rows-3*scanned)
}

// hints has the indexes choose what the scan reads, and filters no row.
func (sc scan) hints() []expression {
	if len(sc.conditions) == 0 || sc.shielded {
		return nil
	}
	return []expression{{sql: compose("indexHint(%s)", join(allOf(sc.conditions), " AND "))}}
}

// among is true of values that the scan's rows have as theirs, and of all values if so many rows pass.
func (sc scan) among(values, theirs []fragment, many uint64, columns ...string) fragment {
	limit := number(min(max(many, minList), maxList))
	list := sc.list(theirs, compose(" LIMIT %s", limit), columns...)
	return compose("length(%s) = %s OR %s", list, limit, sc.isIn(values, list))
}

// carried returns what the filters on other tables mean for this one, through a join or an IN.
func (s *site) carried() (conditions []expression) {
	for _, l := range s.links {
		others := s.conditionsOn(l.to.of)
		var blanks []fragment
		for _, e := range others {
			if e.pads > 0 {
				blanks = append(blanks, compose("(%s)", e.blank))
			}
		}
		if l.from.of != s.own || len(others) == 0 || l.outer && len(blanks) == 0 ||
			l.from.mutable && !s.own.picks || l.to.mutable && !l.to.of.picks || s.checkScan(l.to.of) != nil {
			continue
		}
		// A pass over a far larger table would cost more than it saves.
		const larger, small = 5, 100_000
		pass := s.scanOf(l.to.of, others)
		scanned := s.Rows(pass.estimated())
		if scanned > larger*s.size()+small {
			continue
		}
		e := l.from
		e.sql = pass.among([]fragment{l.from.sql}, []fragment{l.to.sql}, scanned/listShare, l.to.columns...)
		if l.outer {
			e.sql = compose("%s OR %s", join(blanks, " AND "), e.sql)
		}
		conditions = append(conditions, e)
	}
	return conditions
}
