package periodic

import "github.com/lastcall/lastcall/internal/store"

// round is a store.Round, with what is needed to act on its answer.
type round struct {
	store.Round
	lease    *store.Lease
	asked    []*task // those that it took from the queue
	controls int
}

// plan makes the next round.
func (f *fleet) plan(lease *store.Lease) round {
	r := round{lease: lease, controls: f.controls}
	if lease != nil {
		r.Lease, r.Poll, r.Held, f.poll = lease.ID, f.poll, f.unanswered == lease, false
	}
	for _, kept := range f.keptPauses {
		r.Register, r.Look = append(r.Register, kept), append(r.Look, kept.Key)
	}
	if f.keptPauses = nil; f.mayClaim(lease) {
		f.takeDue(&r)
	}
	// In a burst of claims, ends wait a round or two so as not to make them late.
	if f.burst++; len(r.Claims) > roundSize/5 && f.burst <= 2 && len(f.ends) < 4*roundSize {
		return r
	}
	f.burst = 0
	for _, end := range f.ends {
		if len(r.Ends) == roundSize {
			break
		}
		r.Ends, r.Look = append(r.Ends, end.End), append(r.Look, end.Key)
		if end.lease != nil && !end.lease.Valid() {
			r.Survived = append(r.Survived, end.End)
		}
	}
	for name := range f.removing {
		if len(r.Remove) == roundSize {
			break
		}
		r.Remove, r.Look = append(r.Remove, f.key(name)), append(r.Look, f.key(name))
	}
	return r
}

func (f *fleet) takeDue(r *round) {
	suspect := false // one is asked for
	for now := f.storeNow(); f.waiting.first() <= now && len(r.asked) < roundSize; {
		t := f.waiting.head()
		v, key := f.views[t], f.key(t.work.Name())
		switch {
		case t.run != nil:
			f.overrun(t, now)
			continue
		case f.removing[key.Name]: // its predecessor goes first
			f.waiting.set(t, now.add(firstRetry))
			continue
		case v.Crashes.Count >= store.SuspectAt && v.Holder == "":
			if suspect || !f.replica.MayStart(v.Crashes.Count) {
				f.waiting.set(t, now.add(lookAgain))
				continue
			}
			suspect = true
		}
		f.waiting.set(t, never)
		r.asked, r.Look = append(r.asked, t), append(r.Look, key)
		if !v.registered {
			r.Register = append(r.Register, f.registration(t, now))
		} else if slot, at := f.due(t, now); v.Holder == "" && at <= now {
			r.Claims = append(r.Claims, store.Claim{
				Key: key, Token: v.Token, Mark: v.Mark, Slot: slot.store(), At: at.store(), Once: t.once, Alone: v.Crashes.Count >= store.AloneAt,
			})
		}
	}
}

// settle acts on a round's answer, and reports whether an end or a removal was passed over.
func (f *fleet) settle(r round, answer store.Answer, err error) (stuck bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.storeNow()
	if err != nil {
		if f.poll = f.poll || r.Poll; len(r.Claims) > 0 {
			f.poll, f.unanswered = true, r.lease
		}
		for _, t := range r.asked {
			f.requeue(t, now)
		}
		return false
	}
	f.since = max(f.since, answer.UpSince)
	for _, registration := range r.Register {
		if v := f.views[f.tasks[registration.Name]]; v != nil && !f.removing[registration.Name] {
			v.announced = true
		}
	}

	rows := make(map[string]*store.Task, len(answer.Tasks))
	for i, row := range answer.Tasks {
		rows[row.Name] = &answer.Tasks[i]
	}
	for _, key := range r.Remove {
		if row := rows[key.Name]; row != nil && !row.Removed() {
			stuck = true
		} else {
			delete(f.removing, key.Name)
			store.Signal(f.removals)
		}
	}
	for i, row := range answer.Tasks {
		if rows[row.Name] == &answer.Tasks[i] { // its later reading stands
			f.learn(row, r.lease, now)
		}
	}
	for _, key := range r.Look {
		if rows[key.Name] == nil { // it was deleted
			delete(f.ends, key.Name)
			if v := f.views[f.tasks[key.Name]]; v != nil {
				v.unregister(r.lease)
			}
		}
	}
	if r.Poll && r.controls == f.controls { // otherwise it may be from before the control, and another is due
		f.followPauses(rows)
	}
	for _, t := range r.asked {
		if v := f.views[t]; v != nil {
			v.tries = min(v.tries+1, 8)
			f.requeue(t, now)
		}
	}
	for _, end := range r.Ends {
		stuck = stuck || f.ends[end.Name].End == end
	}
	return stuck
}
